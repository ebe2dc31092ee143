"""Runs a Python function of the caller's, or an Optuna objective, as a trial."""
