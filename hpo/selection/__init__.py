"""Picks a study's winner on fresh seeds, and says what it is worth."""
