"""Holds one module for each kind of task whose result needs its own words."""
