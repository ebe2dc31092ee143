"""Implements Rainbow DQN. Each part is chosen by a dimension, and `agent` puts them together."""
