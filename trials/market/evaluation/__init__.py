"""Backtests a policy, and looks for reasons to doubt its result."""
