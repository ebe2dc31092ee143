"""Gives each kind of task one folder. `kind` says what such a folder must provide."""
