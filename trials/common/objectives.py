"""Says which metrics a study pursues and bounds, and makes an epoch out of a trainer's figures."""

import math
import statistics
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from pydantic import model_validator

from trials.common.contract import Epoch, Message, Metrics, ScoreRule
from trials.common.errors import shown
from trials.common.fields import Direction, Number, Section

_LARGEST = 1e150
"""The sums and squares of numbers up to this size are still finite."""
SCORE = "score"
OWN_CONSTRAINT = "constraint:"
"""A metric whose name starts so must be at most 0. Optuna's `set_constraint` makes these."""
MOST_METRICS, LONGEST_METRIC = 200, 100
_DIAGNOSED = ("loss", "grad_norm")
_WORST_VIOLATION = 1e12
_TAIL_PARTS = 10
_ROBUST_FROM = 8
"""With fewer environments, the middle half is too few to stand for a suite."""


def bounded(score: float) -> float:
    return max(-_LARGEST, min(score, _LARGEST))


def mean(scores: Sequence[float]) -> float:
    try:
        return statistics.fmean(scores)
    except (OverflowError, ValueError):  # The second is for infinities of both signs.
        return statistics.mean(scores)  # It is slow, but exact.


def joined_score(environments: Sequence[float]) -> float:
    """Joins a suite's scores: by their mean or, from eight on, their interquartile mean."""
    cut = (count := len(environments)) // 4 * (count >= _ROBUST_FROM)
    return mean(sorted(environments)[cut : count - cut])


def averaged_count(rule: ScoreRule, epochs: int) -> int:
    """Returns how many of a run's latest epochs make its score, unless its best one does."""
    return max(1, {"mean": epochs, "tail": epochs // _TAIL_PARTS}.get(rule, 1))


class Bounds(Section):
    low: Number | None = None
    high: Number | None = None

    @model_validator(mode="after")
    def _binding(self) -> Self:
        if self.low is None and self.high is None:
            raise ValueError("Give it low, high or both, as in {high: 50}")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError("Make low the smaller one")
        return self

    def excess(self, value: float) -> float:
        """Returns how far the value is outside, as a share of the bound. It is at most 0 inside."""
        if math.isnan(value):
            return _WORST_VIOLATION
        ends = ((-1, self.low), (1, self.high))
        gaps = [sign * (value - end) / (abs(end) or 1) for sign, end in ends if end is not None]
        return max(-_WORST_VIOLATION, min(max(gaps), _WORST_VIOLATION))


class ReportError(ValueError):
    """Says what is wrong with a report, in words that can follow "the report"."""


class Objectives(Message):
    directions: dict[str, Direction] = {}  # noqa: RUF012
    constraints: dict[str, Bounds] = {}  # noqa: RUF012

    @property
    def first(self) -> str:
        """Names the figure that is an epoch's score."""
        return next(iter(self.directions), SCORE)

    @cached_property
    def signs(self) -> dict[str, int]:
        """Maps each objective to 1 or -1, whichever multiplies it so that higher is better."""
        directions = self.directions or {SCORE: "maximize"}
        return {name: -1 if way == "minimize" else 1 for name, way in directions.items()}

    @property
    def several(self) -> bool:
        return len(self.directions) > 1

    def rank(self, epoch: Epoch) -> tuple[float, float]:
        """Returns the sort key that finds a trial's best epoch."""
        return epoch.admissible, self.signs[self.first] * epoch.score

    def merits(self, figures: Metrics) -> tuple[float, ...]:
        """Returns the objectives' values with higher better, and NaN for any that is unknown."""
        return tuple(sign * figures.get(name, math.nan) for name, sign in self.signs.items())

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.first, *self.directions, *self.constraints]))

    def figures(self, score: float, metrics: Metrics) -> Metrics:
        return metrics | {self.first: score}

    def excesses(self, figures: Metrics) -> dict[str, float]:
        """Maps each constraint whose metric is known to its excess, which is at most 0 if met."""
        own = {name: Bounds(high=0) for name in figures if name.startswith(OWN_CONSTRAINT)}
        bounded = (self.constraints | own).items()
        return {name: bounds.excess(figures[name]) for name, bounds in bounded if name in figures}

    def violation(self, figures: Metrics) -> float:
        return sum(max(0.0, excess) for excess in self.excesses(figures).values())

    def epoch(self, number: int, fields: Mapping[Any, Any], *, active: bool = True) -> Epoch:
        """Makes an epoch of a report's fields. Any further number is a metric.

        It raises `ReportError` if they lack the score, or hold too many metrics.
        """
        nested = fields.get("metrics")
        fields = {**(nested if isinstance(nested, Mapping) else {}), **fields}
        if self.first not in fields:
            raise ReportError(f"has no {self.first!r}, only {shown(list(fields))}")
        score, loss, grad_norm = (_required(fields, name) for name in (self.first, *_DIAGNOSED))
        apart = {"epoch", *_DIAGNOSED, *[SCORE] * (self.first == SCORE)} - set(self.names[1:])
        apart -= {self.first} - {SCORE}
        found = ((str(name), as_number(v)) for name, v in fields.items() if name not in apart)
        metrics = {name: value for name, value in found if value is not None}
        if len(metrics) > MOST_METRICS:
            raise ReportError(f"has {len(metrics)} metrics, past the limit of {MOST_METRICS}")
        for name in metrics:
            if not (0 < len(name) <= LONGEST_METRIC and name.isprintable()):
                raise ReportError(
                    f"has a metric named {shown(name)}; use 1 to {LONGEST_METRIC} characters"
                )
        # A trainer whose own score is lost is broken, whatever else it measures.
        score = score if score is not None and math.isfinite(metrics.get(SCORE, 0)) else math.nan
        return Epoch(
            epoch=number,
            score=score,
            loss=loss,
            grad_norm=grad_norm,
            active=active,
            metrics=metrics,
            violation=self.violation(self.figures(score, metrics)),
        )


def as_number(value: Any) -> int | float | None:
    """Returns a number of Python's, NumPy's or torch's as a plain one, and None for all else."""
    if isinstance(value, str | bytes | bool):
        return None
    try:
        value = value.item() if hasattr(value, "item") else value
        whole = type(value) is int and abs(value) < 2**53
        return None if isinstance(value, bool | str) else value if whole else float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


def _required(fields: Mapping[Any, Any], name: str) -> float | None:
    if (value := fields.get(name)) is None:
        return None
    try:
        return float(value if isinstance(value, str) else as_number(value))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ReportError(f"has {shown(value)} as its {name}, which is no number") from None
