"""Leaves the training to outside workers, which ask, report and tell."""
