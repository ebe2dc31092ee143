"""Trains a run in one of four ways: built in, as a command, as a function, or by ask and tell."""
