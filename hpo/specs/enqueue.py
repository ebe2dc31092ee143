"""Checks the configurations that a study file asks to have tried first."""

import math
from typing import Any

from hpo.specs.space import checked_choice, spelt_choice
from trials.choices import unpacked
from trials.contract import Params, Value
from trials.errors import InputError, shown, suggestion
from trials.spaces import Dimension, Space


def enqueued(entries: tuple[dict[str, Any], ...], space: Space) -> tuple[Params, ...]:
    """Returns each entry of `search.enqueue` as a whole configuration."""
    return tuple(
        _configuration(entry, f"search.enqueue.{at}", space) for at, entry in enumerate(entries)
    )


def enqueued_as_written(entries: tuple[dict[str, Any], ...]) -> tuple[Params, ...]:
    """Returns the entries unchecked, for a study whose dimensions are not yet known."""
    return tuple(
        {name: checked_choice(v, f"search.enqueue.{at}.{name[:100]}") for name, v in entry.items()}
        for at, entry in enumerate(entries)
    )


def _configuration(entry: dict[str, Any], field: str, space: Space) -> Params:
    values: Params = {}
    for name, written in entry.items():
        if name not in space.by_name:
            advice = suggestion(name[:100], space.by_name)
            raise InputError(f"{field}.{name[:100]} is not a dimension of this study. {advice}")
        values[name] = _value(written, f"{field}.{name}", space.by_name[name])
    params = space.configure(values)
    for name in values.keys() - params.keys():
        parents = " and ".join(space.by_name[name].active_when or ())
        raise InputError(
            f"{field}.{name} is {shown(entry[name])}, but it applies only with another value of "
            f"{parents}. Set that there too, or remove it."
        )
    return params


def _value(written: Any, field: str, dimension: Dimension) -> Value:
    widen = f"or widen space.{dimension.name}"
    if dimension.choices:
        if (choice := spelt_choice(dimension, written)) is None:
            listed = shown([unpacked(each) for each in dimension.choices])
            raise InputError(f"{field} is {shown(written)}. Use one of {listed}, {widen}.")
        return choice
    if type(written) not in (int, float) or not abs(written) < 1e300:
        low, high = dimension.bounds
        raise InputError(f"{field} is {shown(written)}. Use a number from {low:g} to {high:g}.")
    if not math.isclose(float(nearest := dimension.nearest(written)), written):
        raise InputError(
            f"{field} is {shown(written)}, which the study does not search. Use the nearest that "
            f"it does, {nearest:g}, {widen}."
        )
    return nearest
