"""Provides experience replay on the trial's device: a ring buffer, and ways to sample it."""
