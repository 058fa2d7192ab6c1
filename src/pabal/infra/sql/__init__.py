"""The SQL database, on PostgreSQL or SQLite: connections, column types and migrations."""
