"""Trains on Gymnasium environments. `making`, `observations` and `probe` load no torch."""
