"""Ranks runs, diagnoses them, and finds what their failures and scores depend on."""
