"""Keeps the service's state in Postgres or SQLite."""
