"""Pure functions. `distributions` needs torch; `performance` needs only NumPy."""
