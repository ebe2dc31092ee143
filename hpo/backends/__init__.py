"""Provides the back ends on which trials run. Their workers never connect to the database."""
