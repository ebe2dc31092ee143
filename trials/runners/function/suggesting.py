"""Answers an Optuna objective's `suggest_*` calls, and remembers the dimensions that they name."""

import math
import numbers
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from trials.common.choices import as_text, choice_for, packed, packed_choices, same, unpacked
from trials.common.contract import Params, Value
from trials.common.errors import shown
from trials.common.objectives import as_number
from trials.common.space import Dimension

_LONGEST_NAME = 200


class Suggestions:
    """Gives the proposed value where there is one that fits, and otherwise draws one."""

    def __init__(self, proposed: Params, seed: int) -> None:
        self._proposed, self._seed = proposed, seed
        self.dimensions: dict[str, Dimension] = {}
        self.params: Params = {}

    def number(
        self, name: str, low: float, high: float, *, step: float | None, log: bool, whole: bool
    ) -> Any:
        number = int if whole else float
        low, high = number(low), number(high)
        if not (math.isfinite(high - low) and low <= high):
            raise ValueError(f"{name} has the range {low} to {high}. Use finite ends, low first.")
        if log and (low <= 0 or step not in (None, *[1] * whole)):
            raise ValueError(f"{name} has a log scale, which needs low above 0, and no step.")
        if step is not None:
            if step <= 0:
                raise ValueError(f"{name} has the step {step}. Use a positive one.")
            high = number(round(low + math.floor((high - low) / step + 1e-9) * step, 12))
        dimension = Dimension(
            name=_checked(name),
            type="int" if whole else "float",
            low=low,
            high=high,
            log=log,
            step=None if step is None or (whole and step == 1) else number(step),
            default=low,
        )
        return number(self._value(dimension))

    def choice(self, name: str, choices: Sequence[Any]) -> Any:
        if not (choices := list(choices)):
            raise ValueError(f"{name} has no choices. List at least one.")
        labels = _labels(choices)
        listed = packed_choices(labels)
        dimension = Dimension(
            name=_checked(name), type="categorical", choices=listed, default=listed[0]
        )
        value = self._value(dimension)
        for choice, label in zip(choices, labels, strict=True):
            if same(label, value):
                return choice
        raise ValueError(f"{name} was suggested before in this trial, with other choices.")

    def _value(self, dimension: Dimension) -> Value:
        name = dimension.name
        if name not in self.params:
            found = dimension.admitted(self._proposed[name]) if name in self._proposed else None
            rng = random.Random(f"{self._seed} {name}")
            self.dimensions[name] = dimension
            self.params[name] = dimension.value_at(rng.random()) if found is None else found
        return self.params[name]


def given_choice(choices: Sequence[Any], value: Value) -> Any:
    """Returns the one of the objective's own `choices` that a study's value stands for."""
    labels = [packed(as_json(each)) for each in choices]
    if sum(same(each, value) for each in labels) > 1 and _labels(choices) != as_json(choices):
        raise ValueError(
            f"Several of its choices are named {shown(unpacked(value))}, so space cannot tell them "
            "apart. Leave space out, or choose among names and look the objects up."
        )
    label = choice_for(labels, value)
    return unpacked(value) if label is None else choices[labels.index(label)]


def _labels(choices: Sequence[Any]) -> list[Any]:
    """Labels each choice. Where different ones would share a label, each gets its place too."""
    labels = [as_json(each) for each in choices]
    keys = [(isinstance(label, bool), packed(label)) for label in labels]
    marks = [(type(each), repr(each)) if _is_plain(each) else id(each) for each in choices]
    sharing = defaultdict[Any, dict[Any, int]](dict)
    for at, (key, mark) in enumerate(zip(keys, marks, strict=True)):
        sharing[key].setdefault(mark, at)
    return [
        label if len(sharing[key]) == 1 else f"{_short(label)} [{sharing[key][mark]}]"
        for label, key, mark in zip(labels, keys, marks, strict=True)
    ]


def _short(label: Any) -> str:
    return re.sub(r"<(?:\S+\.)?(\w+) object", r"\1", as_text(label))


def _is_plain(value: Any) -> bool:
    """Says whether a value is all in its text. Any other is the same choice only as itself."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | numbers.Number)


def as_json(value: Any) -> Any:
    """Returns a value as JSON can hold it. A class, a function or another object gives its name."""
    if value is None or type(value) in (bool, str):
        return value
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    if isinstance(value, dict):
        return {str(key): as_json(each) for key, each in value.items()}
    if not isinstance(value, type) and hasattr(value, "tolist"):
        return as_json(value.tolist())
    if (number := as_number(value)) is not None:
        return number if math.isfinite(number) else str(number)
    return getattr(value, "__qualname__", None) or str(value).partition(" at 0x")[0]


def _checked(name: str) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
        raise ValueError(f"A parameter is named {shown(name)}. Use text of 1 to 200 characters.")
    return name
