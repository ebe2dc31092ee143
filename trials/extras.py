"""Checks for the optional libraries that some features need."""

from importlib.util import find_spec

from trials.errors import InputError


def require_extra(feature: str, extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"{feature} needs {module}, which is not installed. Run "
                f"`pip install 'rainbow-hpo[{extra}]'`."
            )
