"""Holds the built-in agents: their networks, replay, training loop, fast paths and export."""
