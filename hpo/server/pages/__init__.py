"""Serves the service's own pages, which are rendered here and load nothing from elsewhere."""
