"""A report's files, and the typed model that `report.xml` describes."""
