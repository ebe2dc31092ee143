"""Decides which trials go on, with no database, process or clock."""
