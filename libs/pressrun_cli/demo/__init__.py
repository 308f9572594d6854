"""The whole product once, on sample data."""
