"""Holds our Optuna sampler, and the wrappers that improve any sampler."""
