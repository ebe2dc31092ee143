"""Lets a choice be any JSON value, while a search handles only plain ones.

A list, an object or null is packed into marked text, which can be hashed, compared and stored like
any word. So is `true` beside `1`, which Python takes for the same. Trainers and documents get the
value itself.
"""

import json
import math
import numbers
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from trials.common.contract import Value
from trials.common.errors import shown
from trials.common.objectives import as_number

_MARK = "\ue000"  # It is from Unicode's area for private use.


def packed(value: Any) -> Value:
    return value if isinstance(value, bool | int | float | str) else _marked(value)


def packed_choices(values: Iterable[Any]) -> tuple[Value, ...]:
    """Packs a dimension's choices, and leaves out repeats."""
    plain = [unpacked(each) for each in values]
    numbers = [each for each in plain if type(each) in (int, float)]
    choices = (_marked(v) if isinstance(v, bool) and v in numbers else packed(v) for v in plain)
    return tuple(dict.fromkeys(choices))


def unpacked(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(_MARK):
        with suppress(ValueError, RecursionError):
            return json.loads(value[1:])
    return value


def unpacked_params(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: unpacked(value) for name, value in params.items()}


def same(one: Any, other: Any) -> bool:
    """Says whether two values are equal as JSON, whether or not they are packed."""
    one, other = unpacked(one), unpacked(other)
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def choice_for(choices: Iterable[Value], wanted: Any) -> Value | None:
    return next((each for each in choices if same(each, wanted)), None)


def as_text(value: Any) -> str:
    """Spells a value as JSON does, but a word without its quotes."""
    value = unpacked(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_scalar(value: Any) -> Value:
    """Returns a plain value as it is, and a list, an object or null as JSON text."""
    return value if isinstance(value, Value) else as_text(value)


def _marked(value: Any) -> str:
    return _MARK + json.dumps(value, ensure_ascii=False, allow_nan=False)


def given_choice(choices: Sequence[Any], value: Value) -> Any:
    """Returns the one of the objective's own `choices` that a study's value stands for."""
    labels = [packed(as_json(each)) for each in choices]
    if sum(same(each, value) for each in labels) > 1 and labels_of(choices) != as_json(choices):
        raise ValueError(
            f"Several of its choices are named {shown(unpacked(value))}, so space cannot tell them "
            "apart. Leave space out, or choose among names and look the objects up."
        )
    label = choice_for(labels, value)
    return unpacked(value) if label is None else choices[labels.index(label)]


def labels_of(choices: Sequence[Any]) -> list[Any]:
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
