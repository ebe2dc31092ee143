"""Finds optional parts: records from plugins, and the libraries of extras."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

from trials.common.errors import InputError, shown

PLUGINS = "HPO_PLUGINS"
"""Names further modules to search, with commas between them."""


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


def require_extra(feature: str, extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise InputError(f"{feature} needs {module}, which is not installed. {_advice(extra)}")


def _advice(extra: str) -> str:
    """Names where the project was installed from. On an index, its name may be a stranger's."""
    records = (each.read_text("direct_url.json") for each in distributions(name="rainbow-hpo"))
    origin = json.loads(next(records, None) or "{}")
    url = urlsplit(origin.get("url", ""))
    if vcs := origin.get("vcs_info"):
        words = [f"rainbow-hpo[{extra}] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"]
    elif url.scheme == "file" and (path := Path(url2pathname(url.path))).exists():
        words = [*["-e"] * origin.get("dir_info", {}).get("editable", False), f"{path}[{extra}]"]
    else:
        return f"In a clone of the project, run `pip install '.[{extra}]'`."
    return f"Run `pip install {shlex.join(words)}`."
