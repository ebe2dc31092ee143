"""Runs trials on many machines, in a Ray cluster that the operator has started."""
