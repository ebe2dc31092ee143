"""Reads study and sweep files, and works out the spaces and the studies that they describe."""
