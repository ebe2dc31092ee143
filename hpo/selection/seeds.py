"""Tells the luck of a seed, which all candidates share, from the luck of one run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SIGNIFICANT = 0.05


class SeedFit(NamedTuple):
    merits: dict[int, list[float]]
    """Each candidate's merits, less the luck that its seeds have clearly brought to all."""
    noise: float | None
    """The deviation between the seeds of one configuration, once that can be measured."""
    error: float
    """The deviation that is left in the `merits`."""
    freedom: int


def fit_seeds(runs: Sequence[tuple[int, int, float]]) -> SeedFit:
    """Takes each run's candidate, seed and merit, and makes a two-way analysis of variance."""
    if not runs:
        return SeedFit({}, None, 0, 0)
    candidates, seeds, merits = map(np.array, zip(*runs, strict=True))
    by_candidate, by_seed = (each[:, None] == np.unique(each) for each in (candidates, seeds))
    # A candidate's first merit is taken off first, so that equal merits leave exactly nothing.
    offsets = merits - by_candidate @ merits[by_candidate.argmax(0)]
    gaps = offsets - by_candidate @ (offsets @ by_candidate / by_candidate.sum(0))
    squares, freedom = float(gaps @ gaps), len(runs) - by_candidate.shape[1]
    noise = math.sqrt(squares / freedom) if freedom else None
    design = np.column_stack([by_candidate, by_seed]).astype(float)
    effects, _, rank, _ = np.linalg.lstsq(design, gaps)
    left, left_freedom = float(np.square(gaps - design @ effects).sum()), len(runs) - int(rank)
    if squares and 0 < left_freedom < freedom:
        from scipy.special import betainc  # It is slow to load.

        # This is the p-value of the F-test that seeds have no common effect.
        if betainc(left_freedom / 2, (freedom - left_freedom) / 2, left / squares) < _SIGNIFICANT:
            luck = effects[by_candidate.shape[1] :]
            merits, squares, freedom = merits - by_seed @ (luck - luck.mean()), left, left_freedom
    listed = {int(each): merits[candidates == each].tolist() for each in np.unique(candidates)}
    return SeedFit(listed, noise, math.sqrt(squares / max(1, freedom)), freedom)
