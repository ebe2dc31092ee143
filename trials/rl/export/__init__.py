"""Writes and reads trained policies, whatever their task."""
