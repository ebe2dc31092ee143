"""Compares points that have several objectives, on each of which higher is better."""

import random
from collections.abc import Sequence

import numpy as np

from trials.common.contract import Metrics
from trials.common.objectives import Objectives

Point = Sequence[float]
# Without this share of the sum, a point that ties on its worst objective would not lose on another.
_AUGMENTATION = 0.05


def dominated_counts(points: Sequence[Point]) -> list[int]:
    """Counts for each point the others that are at least as good on all, and better on one.

    A point with an unknown objective neither beats another nor is beaten.
    """
    if not points:
        return []
    no_worse = np.ones((len(points), len(points)), bool)
    for column in np.array(points, float).T:
        no_worse &= column[:, None] >= column
    return (no_worse & ~no_worse.T).sum(0).tolist()


def with_trial(
    front: dict[int, Metrics], number: int, figures: Metrics, objectives: Objectives
) -> dict[int, Metrics]:
    """Returns the front once a further trial has ended, in the order of the first objective."""
    own = np.array(objectives.merits(figures))
    others = np.array([objectives.merits(each) for each in front.values()]).reshape(-1, len(own))
    if ((others >= own).all(1) & (others > own).any(1)).any():
        return front
    beaten = np.asarray((own >= others).all(1) & (own > others).any(1))
    kept = [pair for pair, lost in zip(front.items(), beaten, strict=True) if not lost]
    kept.append((number, {name: figures[name] for name in objectives.directions}))
    return dict(sorted(kept, key=lambda pair: objectives.merits(pair[1]), reverse=True))


def scalarised(points: Sequence[Point], leading: Sequence[bool], rng: random.Random) -> list[float]:
    """Gives each point one merit, by Chebyshev's distance under random weights (Knowles 2006).

    Each objective is scaled by its span on the front of the `leading` points.
    """
    values = np.array(points, float)
    known = np.isfinite(values)
    worst = np.where(known, values, np.inf).min(0)
    values = np.where(known, values, np.where(np.isfinite(worst), worst, 0))
    leaders = values[np.array(leading)]
    front = leaders[np.array(dominated_counts(leaders.tolist())) == 0]
    spans = np.where(np.ptp(front, axis=0) > 0, np.ptp(front, axis=0), np.ptp(values, axis=0))
    weights = np.array([rng.expovariate(1) for _ in spans])
    gaps = (front.max(0) - values) / np.where(spans > 0, spans, 1) * weights
    return (-gaps.max(1) - _AUGMENTATION * gaps.sum(1)).tolist()
