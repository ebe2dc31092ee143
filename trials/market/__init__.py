"""Trains agents to trade one instrument. `orders` and `features` load no torch."""
