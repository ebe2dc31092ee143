"""Defines networks as pure functions of weights that live in one flat buffer."""
