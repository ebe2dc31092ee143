"""Holds the routes under /v1, and the service's health probes."""
