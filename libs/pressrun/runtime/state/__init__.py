"""A service's own database: SQLite or PostgreSQL behind one interface."""
