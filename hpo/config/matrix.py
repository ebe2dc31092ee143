"""Expands a sweep's matrix into study files."""

import copy
import glob
import hashlib
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

from hpo.config.study_file import StudySpec
from hpo.config.sweep_file import SweepSpec
from hpo.schemas.limits import Limits
from trials.common.errors import InputError, shown, suggestion
from trials.common.files import without_hash

DATA, DATASET = "task.data", "task.dataset"
_LONGEST_KEY = 48
_COMMAND = re.compile(r'"(command|cwd)": ')
Values = dict[str, Any]


def axes(spec: SweepSpec, match: Callable[[str], list[str]]) -> dict[str, list[Any]]:
    """Returns each matrix key's values, with globs replaced by the files that `match` finds."""
    if "name" in spec.study:
        raise InputError("study.name is set, but a sweep names its studies itself. Remove it.")
    matrix = dict(spec.matrix)
    task = spec.study.get("task")
    data = task.get("data") if isinstance(task, dict) else None
    if DATA not in matrix and isinstance(data, str) and glob.has_magic(data):
        matrix = {DATA: data, **matrix}
    found = {}
    for key, given in matrix.items():
        _check_key(key)
        values = given if isinstance(given, list) else [given]
        if not values:
            raise InputError(f"matrix.{key} is empty. List at least one value.")
        if key == DATA:
            # A list within the list is a basket, whose own globs are matched when it is read.
            values = [
                data
                for each in values
                for data in ([each] if isinstance(each, list) else match(str(each)))
            ]
        found[key] = list({json.dumps(value, sort_keys=True): value for value in values}.values())
    return found


def _check_key(key: str) -> None:
    known = [name for name in StudySpec.model_fields if name != "name"]
    first = key.split(".")[0][:100]
    if first not in known or key.count(".") > 8:
        raise InputError(
            f"matrix.{key[:100]} is not a key of a study file. {suggestion(first, known)}"
        )


def cells(
    matrix: dict[str, list[Any]], limits: Limits, known: Callable[[], set[str]] = set
) -> list[tuple[str, Values]]:
    """Returns each combination of values, with a short name that is the same in every run.

    Names are shown to all, so they do not spell out a command, unless they are `known` already.
    """
    count = math.prod(len(values) for values in matrix.values())
    if count > limits.sweep_studies:
        sizes = " × ".join(f"{len(values):,} {key}" for key, values in matrix.items())
        raise InputError(
            f"matrix makes {shown(count)} studies ({sizes}), past the limit of "
            f"{limits.sweep_studies:,} (limits.sweep_studies). Split the sweep."
        )
    combinations = [
        dict(zip(matrix, each, strict=True)) for each in itertools.product(*matrix.values())
    ]
    spelt = _named(combinations, _words)
    masked = _named(combinations, lambda values: _words(_without_commands(values)))
    return spelt if spelt == masked or known() & dict(spelt).keys() else masked


def _without_commands(values: Values) -> Values:
    def masked(key: str, value: Any) -> Any:
        text = json.dumps({key.rpartition(".")[2]: value}, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:8] if _COMMAND.search(text) else value

    return {key: masked(key, value) for key, value in values.items()}


def _named(
    combinations: list[Values], words: Callable[[Values], Iterator[str]]
) -> list[tuple[str, Values]]:
    keys = ["-".join(words(values)) or "all" for values in combinations]
    uses = Counter(key.lower() for key in keys)
    return [
        (
            key if uses[key.lower()] == 1 and len(key) <= _LONGEST_KEY else _hashed(key, values),
            values,
        )
        for key, values in zip(keys, combinations, strict=True)
    ]


def _words(values: Values) -> Iterator[str]:
    for key, value in values.items():
        if key in (DATA, DATASET) and isinstance(value, list | dict):
            value = "_".join(re.sub(r"\.\w+$", "", str(each)) for each in value)
        elif key == DATA:
            value = PurePath(value).stem
        text = value if isinstance(value, str) else json.dumps(value)
        text = without_hash(text) if key == DATASET else text
        if word := re.sub(r"[^\w.]+", "_", text).strip("_."):
            yield word


def _hashed(key: str, values: Values) -> str:
    if isinstance(values.get(DATASET), dict):  # Fresh uploads of a basket leave it the same cell.
        values = values | {DATASET: list(values[DATASET])}
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]
    return f"{key[: _LONGEST_KEY - 9]}-{digest}"


def study_name(sweep: str, cell: str, run: int, limits: Limits) -> str:
    name = f"{sweep}-{cell}" + (f"-run{run}" if run > 1 else "")
    if len(name) <= limits.name_length:
        return name
    return (
        f"{name[: max(1, limits.name_length - 9)]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    )


def study_file(spec: SweepSpec, values: Values, name: str) -> dict[str, Any]:
    written = {"name": name, **copy.deepcopy(spec.study)}
    for key, value in sorted(values.items(), key=lambda item: item[0].count(".")):
        *parents, last = key.split(".")
        section = written
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            section = section[parent]
            if not isinstance(section, dict):
                raise InputError(
                    f"matrix.{key[:100]} reaches inside {parent}, which is {shown(section)} and "
                    "has no keys. Check the key."
                )
        section[last] = copy.deepcopy(value)
    return written
