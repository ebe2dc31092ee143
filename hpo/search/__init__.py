"""Decides what to try, what to prune and what to blame, with no database, process or clock."""
