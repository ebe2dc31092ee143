"""Drives studies: hands trials to a back end, and commits what comes of them."""
