"""Defines a search space and its dimensions, as data."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from trials.common.choices import choice_for
from trials.common.contract import Params, Value

_TINY = 1e-12


class Interval(BaseModel):
    """Holds inclusive bounds. One that is absent does not bind."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    low: float | None = None
    high: float | None = None

    def __contains__(self, value: object) -> bool:
        return (
            isinstance(value, int | float)
            and (self.low is None or value >= self.low)
            and (self.high is None or value <= self.high)
        )


class Dimension(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    type: Literal["int", "float", "categorical"]
    default: Value
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    step: int | float | None = None
    choices: tuple[Value, ...] | None = None
    active_when: dict[str, tuple[Value, ...] | Interval] | None = None
    binds_when: dict[str, Interval] | None = None
    """Outside these it is still a parameter, but one without an effect on a built-in agent."""
    idle: str | None = None
    """Why the dimension cannot change a trial of this study, and so is not searched."""
    usual_effect: float = 1
    """A search expects the dimension to matter this many times as much as an ordinary one."""
    tasks: tuple[str, ...] | None = None
    """The dimension affects only tasks with one of these traits, or all tasks if this is None."""
    allowed: Interval = Interval()
    """A study may widen the range this far.

    Beyond it, the trainer could make no sense of a value.
    """
    description: str = ""

    @property
    def bounds(self) -> tuple[float, float]:
        assert self.low is not None and self.high is not None
        return self.low, self.high

    @property
    def fixed(self) -> bool:
        single = len(self.choices) == 1 if self.choices else self.low == self.high
        return single or self.idle is not None

    @property
    def extremes(self) -> list[float]:
        """Lists the numbers that bound it. The list is empty where it holds no number."""
        values = self.choices or self.bounds
        return [value for value in values if not isinstance(value, bool | str)]

    def nearest(self, wanted: Any) -> Value:
        """Returns the value that is closest to `wanted`.

        An unknown choice gives the default. A range gives its middle if `wanted` is not a number.
        """
        if self.choices:
            if (choice := choice_for(self.choices, wanted)) is not None:
                return choice
            known = wanted in self.choices
            return self.choices[self.choices.index(wanted)] if known else self.default
        low, high = self.bounds
        if not isinstance(wanted, int | float):
            wanted = math.sqrt(low * high) if self.log else (low + high) / 2
        value = min(max(wanted, low), high)
        if self.step:
            value = round(low + round((value - low) / self.step) * self.step, 12)
        return round(value) if self.type == "int" else float(min(max(value, low), high))

    def admitted(self, wanted: Any) -> Value | None:
        """Returns the value that equals `wanted`, or None if the dimension has no such value."""
        if self.choices:
            return choice_for(self.choices, wanted)
        if type(wanted) not in (int, float) or not abs(wanted) < 1e300:
            return None
        return nearest if math.isclose(float(nearest := self.nearest(wanted)), wanted) else None

    def value_at(self, share: float) -> Value:
        """Maps `share` in [0, 1) to a value.

        A uniform `share` gives a draw from the dimension's own distribution.
        """
        if self.choices:
            return self.choices[int(share * len(self.choices))]
        low, high = self.bounds
        # The end points of a grid need as wide a catchment as the points between them.
        margin = (self.step or (self.type == "int")) / 2
        low, high = low - margin, high + margin
        return self.nearest(low * (high / low) ** share if self.log else low + share * (high - low))

    def share_of(self, value: Value) -> float:
        """Maps a value to its place in [0, 1]."""
        if self.choices:
            return self.choices.index(value) / max(1, len(self.choices) - 1)
        low, high = self.bounds
        if self.log:
            return math.log(float(value) / low) / math.log(high / low)
        return (float(value) - low) / (high - low)

    def nearest_to(self, share: float) -> Value:
        """Undoes `share_of`."""
        if self.choices:
            return self.choices[round(share * (len(self.choices) - 1))]
        low, high = self.bounds
        return self.nearest(low * (high / low) ** share if self.log else low + share * (high - low))

    @property
    def count(self) -> float:
        """Counts its values, which are infinitely many in a range without a step."""
        if self.fixed or self.choices:
            return 1 if self.fixed else len(self.choices or ())
        low, high = self.bounds
        step = self.step or (self.type == "int")
        return round((high - low) / step) + 1 if step else math.inf

    def values(self) -> list[Value]:
        """Lists its values, if their `count` is finite."""
        if self.fixed or self.choices:
            return [self.default] if self.fixed else list(self.choices or ())
        low, step = self.bounds[0], self.step or 1
        return [self.nearest(low + at * step) for at in range(int(self.count))]

    def is_active(self, params: Mapping[str, Value]) -> bool:
        when = self.active_when
        return not when or all(n in params and params[n] in held for n, held in when.items())

    def binds(self, params: Mapping[str, Value]) -> bool:
        when = self.binds_when
        return not when or all(n not in params or params[n] in held for n, held in when.items())


class Space(BaseModel):
    model_config = ConfigDict(frozen=True)

    dimensions: tuple[Dimension, ...]

    @cached_property
    def by_name(self) -> dict[str, Dimension]:
        return {dimension.name: dimension for dimension in self.dimensions}

    @cached_property
    def parents_first(self) -> tuple[Dimension, ...]:
        graph = {each.name: list(each.active_when or ()) for each in self.dimensions}
        return tuple(self.by_name[name] for name in TopologicalSorter(graph).static_order())

    def changed(self, **changes: dict[str, Any]) -> "Space":
        assert changes.keys() <= self.by_name.keys()
        return Space(
            dimensions=tuple(d.model_copy(update=changes.get(d.name)) for d in self.dimensions)
        )

    def on(self, *traits: str) -> "Space":
        """Returns the space of the dimensions that have an effect on a task with these traits."""
        kept = (d for d in self.dimensions if d.tasks is None or set(d.tasks) & set(traits))
        return Space(dimensions=tuple(kept))

    def searched(self) -> Iterator[Dimension]:
        return (dimension for dimension in self.dimensions if not dimension.fixed)

    def admitted(self, params: Mapping[str, Value]) -> Params:
        """Returns those of `params` that lie in the space."""
        found = ((n, self.by_name[n].admitted(v)) for n, v in params.items() if n in self.by_name)
        return {name: value for name, value in found if value is not None}

    def configure(self, values: Mapping[str, Value] | None = None) -> Params:
        """Returns a whole configuration: `values` over the defaults, less inactive dimensions."""
        chosen: Params = {}
        for dimension in self.parents_first:
            if dimension.is_active(chosen):
                chosen[dimension.name] = (values or {}).get(dimension.name, dimension.default)
        return {name: chosen[name] for name in self.by_name if name in chosen}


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
