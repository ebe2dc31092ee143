"""The routes under /v1, and the service's probes."""
