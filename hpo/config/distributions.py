"""Converts a dimension to an Optuna distribution."""

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from trials.common.choices import as_text, unpacked
from trials.common.contract import Value
from trials.common.space import Dimension


def distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choices:
        return CategoricalDistribution(dimension.choices)
    low, high = dimension.bounds
    if dimension.type == "int":
        return IntDistribution(
            int(low), int(high), log=dimension.log, step=int(dimension.step or 1)
        )
    return FloatDistribution(low, high, log=dimension.log, step=dimension.step)


def labelled_choices(choices: tuple[Value, ...]) -> CategoricalDistribution:
    """Labels choices for people. Optuna takes no list or object, so those are JSON text."""
    labels = [
        each if (plain := unpacked(each)) is each else None if plain is None else as_text(plain)
        for each in choices
    ]
    return CategoricalDistribution(labels)
