"""Defines runs and the documents of the API, as plain values."""
