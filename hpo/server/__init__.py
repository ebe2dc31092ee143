"""Serves the REST API, the service's own pages and the Optuna dashboard."""
