"""Measurements behind docs/figures.md. Run one at a time: `python -m benchmarks.NAME`."""
