"""Offers pure functions for anyone to import. docs/maths.md lists them.

`returns`, `clipping` and `distributions` need torch; `performance` and `aggregates` do not.
"""
