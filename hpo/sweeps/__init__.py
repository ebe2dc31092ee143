"""Runs sweeps, which are batches of studies, either once or on a schedule."""
