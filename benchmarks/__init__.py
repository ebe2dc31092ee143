"""Measurements behind docs/figures.md. Run one at a time: `python -m benchmarks.NAME`."""

import os

# Before NumPy loads: one thread, as in a worker, for us and for the peer alike.
for _name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[_name] = "1"
