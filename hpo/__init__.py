"""Decides which trials to run, and stores what comes of them.

The public interface is the `hpo` command, `load_policy`, `InputError` and the module `hpo.client`.
"""

from trials import InputError, load_policy

__all__ = ["InputError", "load_policy"]
