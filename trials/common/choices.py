"""Lets a choice be any JSON value, while a search handles only plain ones.

A list, an object or null is packed into marked text, which can be hashed, compared and stored like
any word. So is `true` beside `1`, which Python takes for the same. Trainers and documents get the
value itself.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from trials.common.contract import Value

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
