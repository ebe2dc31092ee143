"""Batches of studies, run once or on a timetable."""
