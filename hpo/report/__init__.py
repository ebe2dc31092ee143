"""Renders results as pages and as CSV."""
