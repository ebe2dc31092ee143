"""Decisions: what to try, what to stop, what to blame. No database, process or clock."""
