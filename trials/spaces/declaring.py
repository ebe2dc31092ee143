"""Offers short ways to declare a dimension."""

from typing import Any

from trials.contract import Value
from trials.spaces.dimension import Dimension, Interval

_TINY = 1e-12
POSITIVE = Interval(low=_TINY)
NOT_NEGATIVE = Interval(low=0)
SHARE = Interval(low=0, high=1)
POSITIVE_SHARE = Interval(low=_TINY, high=1)
BELOW_ONE = Interval(high=1 - _TINY)
COUNT = Interval(low=1)
SEVERAL = Interval(low=2)


def ranged(
    name: str,
    bounds: tuple[float, float],
    default: float,
    allowed: Interval,
    text: str,
    **more: Any,
) -> Dimension:
    return Dimension(
        name=name,
        type="int" if isinstance(default, int) else "float",
        low=bounds[0],
        high=bounds[1],
        default=default,
        allowed=allowed,
        description=text,
        **more,
    )


def choice(name: str, choices: tuple[Value, ...], default: Value, text: str) -> Dimension:
    return Dimension(
        name=name, type="categorical", choices=choices, default=default, description=text
    )


def switch(name: str, default: bool, text: str) -> Dimension:
    return choice(name, (False, True), default, text)
