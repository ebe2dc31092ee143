"""Makes a study file out of Python's own objects: dicts, paths, NumPy's numbers and DataFrames."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from hpo.config import yaml_files
from hpo.schemas.limits import Limits
from trials.common.errors import InputError, shown
from trials.common.files import with_home

if TYPE_CHECKING:
    from pandas import DataFrame

Location: TypeAlias = str | os.PathLike[str]
Spec: TypeAlias = Mapping[str, Any] | Location
Table: TypeAlias = "DataFrame | Location"
Bars: TypeAlias = "Table | Sequence[Location] | Mapping[str, Table]"
ALONE = ""
_DEEPEST = 30


class Given(NamedTuple):
    written: dict[str, Any]
    folder: Path
    """The paths in `written` start from here."""
    tables: "dict[str, DataFrame | Path]"
    """The bars by symbol, or under `ALONE`, where `written` cannot name them."""
    names_files: bool
    """Whether `written` is known to mean files on this machine."""


def given_study(spec: Spec, bars: "Bars | None", limits: Limits) -> Given:
    """Takes a study file's content or its path, and perhaps the bars that it is to trade."""
    if isinstance(spec, Mapping):
        written, folder = dict(spec), Path.cwd()
    elif isinstance(spec, str | os.PathLike):
        path = Path(with_home(Path(spec)))
        written, folder = yaml_files.read_file(path, limits), path.resolve().parent
    else:
        raise InputError(f"spec is {shown(spec)}. Pass a dict, or the path of a study file.")
    task = written.get("task") or {}
    if bars is None and isinstance(task, Mapping) and _is_object(task.get("data")):
        bars, task = task["data"], {key: value for key, value in task.items() if key != "data"}
    if bars is None or not isinstance(task, Mapping):
        return Given(plain(written), folder, {}, not isinstance(spec, Mapping))
    task = {"kind": "market", **task}
    for key in [key for key in ("data", "dataset") if task.get(key) is not None]:
        raise InputError(f"bars is given, and so is task.{key}. Remove one of them.")
    tables = {}
    if is_frame(bars):
        tables = {ALONE: bars}
    elif isinstance(bars, Mapping) and bars:
        tables = {str(k): t if is_frame(t) else _path(t) for k, t in bars.items()}
    elif isinstance(bars, list | tuple):
        task["data"] = [_path(each) for each in bars]
    else:
        task["data"] = _path(bars)
    return Given(plain(written | {"task": task}), folder, tables, True)


def is_frame(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def plain(value: Any, field: str = "", depth: int = 0) -> Any:
    """Returns a value as JSON would hold it, or says which of its fields JSON cannot hold."""
    if isinstance(value, Mapping) and depth < _DEEPEST:
        return {str(k): plain(v, f"{field}.{k}".lstrip("."), depth + 1) for k, v in value.items()}
    if not isinstance(value, type) and hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range) and depth < _DEEPEST and len(value) <= 100_000:
        return [plain(each, field, depth + 1) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise InputError(
        f"{field} holds {shown(value)}, which a study file cannot. Use finite numbers, text, "
        "True, False, None, lists and dicts; for an object, use its name."
    )


def _is_object(data: Any) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return is_frame(first) or isinstance(first, os.PathLike | Mapping)


def _path(location: Any) -> Path:
    if not isinstance(location, str | os.PathLike):
        raise InputError(
            f"bars holds a {type(location).__name__}. Pass a pandas DataFrame, a path, a list of "
            "paths, or a dict of DataFrames or paths by symbol."
        )
    return Path(with_home(Path(location))).absolute()
