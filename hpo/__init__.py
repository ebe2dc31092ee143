"""The service: decides what to run, and remembers it.

Public: the `hpo` command, `load_policy`, `InputError` and the module `hpo.client`.
"""

from trials import InputError, load_policy

__all__ = ["InputError", "load_policy"]
