"""Runs a user's own trainer, in any language, as a trial."""
