"""Moves between a dimension's values and the unit interval."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trials.common.contract import Value
from trials.common.space import Dimension

_SHORT_GRID = 4


def few_values(dimension: Dimension) -> tuple[Value, ...]:
    """Returns a dimension's choices, or the values of its grid if that is short, or else none."""
    step = dimension.step or (dimension.type == "int")
    if dimension.choices or not step:
        return dimension.choices or ()
    low, high = dimension.bounds
    if (count := round((high - low) / step) + 1) > _SHORT_GRID:
        return ()
    return tuple(dimension.nearest(low + at * step) for at in range(count))


def share_of(dimension: Dimension, value: Value) -> float:
    if dimension.choices:
        return dimension.choices.index(value) / max(1, len(dimension.choices) - 1)
    low, high = dimension.bounds
    if dimension.log:
        return math.log(float(value) / low) / math.log(high / low)
    return (float(value) - low) / (high - low)


def shares_of(dimension: Dimension, values: Sequence[Value | None]) -> NDArray[np.float64]:
    """Does what `share_of` does for many values, and gives NaN for None."""
    if dimension.choices:
        last = max(1, len(dimension.choices) - 1)
        shares = {choice: at / last for at, choice in enumerate(dimension.choices)}
        return np.array([math.nan if value is None else shares[value] for value in values])
    numbers, (low, high) = np.array(values, dtype=float), dimension.bounds
    if dimension.log:
        return np.log(numbers / low) / math.log(high / low)
    return (numbers - low) / (high - low)
