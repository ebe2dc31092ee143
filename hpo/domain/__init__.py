"""Defines studies and trials as plain values, which use no database, clock or process."""
