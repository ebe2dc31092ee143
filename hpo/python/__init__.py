"""Runs and reads studies from a script or a notebook, with no server."""

import warnings

# Optuna loads tqdm, which asks each notebook to install widgets that we never show.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")
    import optuna  # noqa: F401
