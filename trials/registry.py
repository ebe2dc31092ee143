"""Gathers records by name, from the project's own modules and from plugins."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib import import_module
from typing import Protocol, TypeVar

from trials.errors import InputError, shown

PLUGINS = "HPO_PLUGINS"
"""This variable names further modules to search, with commas between them."""


class Named(Protocol):
    @property
    def name(self) -> str: ...


_Record = TypeVar("_Record", bound=Named)


class Registry(Mapping[str, _Record]):
    """Holds the records that `modules` and the plugins list under the name `attribute`.

    The modules are imported on first use, so they may themselves import the registry's module.
    """

    def __init__(self, attribute: str, *modules: str) -> None:
        self._attribute, self._modules = attribute, modules

    @cached_property
    def _records(self) -> dict[str, _Record]:
        modules = [import_module(name) for name in self._modules]
        for name in os.environ.get(PLUGINS, "").replace(",", " ").split():
            try:
                modules.append(import_module(name))
            except ImportError as error:
                raise InputError(
                    f"{PLUGINS} names {shown(name)}, which cannot be imported ({error}). Install "
                    "it, or remove it from the list."
                ) from None
        listed = (getattr(module, self._attribute, ()) for module in modules)
        return {record.name: record for records in listed for record in records}

    def __getitem__(self, name: str) -> _Record:
        return self._records[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)
