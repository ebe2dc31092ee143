"""Everything that is remembered, in Postgres or SQLite."""
