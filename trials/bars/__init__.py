"""Holds the type of price bars, their reader and the built-in datasets. It loads no torch."""
