"""Holds compiled CPU versions of the parts that spend their time on many small operations.

Each subclasses a plain part, which stays the GPU's path and the one that tests hold it to.
Importing any module here loads Numba.
"""
