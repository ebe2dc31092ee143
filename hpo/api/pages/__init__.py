"""The service's own pages: rendered here, with nothing loaded from elsewhere."""
