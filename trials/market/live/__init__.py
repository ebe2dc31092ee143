"""Runs an exported trading policy on fresh bars."""
