"""Reads study files and sweep files, and resolves them."""
