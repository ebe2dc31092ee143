"""Moves between a dimension's values and the unit interval."""

import math

from hpo.specs.space import nearest_value
from trials.contract import Value
from trials.spaces import Dimension


def value_at(dimension: Dimension, share: float) -> Value:
    """Maps `share` in [0, 1) to a value.

    A uniform `share` gives a draw from the dimension's own distribution.
    """
    if dimension.choices:
        return dimension.choices[int(share * len(dimension.choices))]
    low, high = dimension.bounds
    # The end points of a grid need as wide a catchment as the points between them.
    margin = (dimension.step or (dimension.type == "int")) / 2
    low, high = low - margin, high + margin
    value = low * (high / low) ** share if dimension.log else low + share * (high - low)
    return nearest_value(dimension, value)


def share_of(dimension: Dimension, value: Value) -> float:
    if dimension.choices:
        return dimension.choices.index(value) / max(1, len(dimension.choices) - 1)
    low, high = dimension.bounds
    if dimension.log:
        return math.log(float(value) / low) / math.log(high / low)
    return (float(value) - low) / (high - low)
