"""Implements what the commands and the API can do, once for both."""
