"""Turns bars into an environment: observations, orders, fills and rewards."""
