"""Finds the values, and the ends of ranges, on which failures concentrate.

Every candidate gets Fisher's exact test against the other trials in which its dimension is
active. The p-values are corrected for the candidates tried, each dimension having an equal share.
Good trials run longer than pruned ones, and so meet more accidents. A finding must therefore also
hold among the trials that reached each epoch at which one failed.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np

from hpo.schemas.documents import Failure
from hpo.schemas.run import Run
from trials.common.space import Dimension, Space

# Exact tests on few failures reach only a few p-values, which makes the correction severe:
# with failures at random, this level names a cause in about one study in twenty.
SIGNIFICANT = 0.1
# Neighbouring cuts of a range share most of their trials, so they count as this many tests.
_TESTS_IN_A_RANGE = 12
# A longer study asks the question more often, so each so many trials count as a further test.
_TRIALS_A_LOOK = 100
_MOST_FINDINGS = 5
_p = attrgetter("p_value")


def suspects(trials: Iterable[Run], space: Space) -> list[Failure]:
    """Returns the significant findings, then the likeliest cause of any failures left over.

    A finding's trials are left out before the next is sought, so that dimensions which merely
    went along with the cause are not blamed for it.
    """
    left = [trial for trial in trials if trial.state != "running" and not trial.interrupted]
    dimensions = list(space.searched())
    searched = len(dimensions) * max(1, len(left) / _TRIALS_A_LOOK)
    found: list[Failure] = []
    while len(found) < _MOST_FINDINGS and any(trial.state == "failed" for trial in left):
        best = _likeliest(dimensions, searched, left)
        if best is None:
            break
        # A fault in a conditional dimension shows in the value that switches it on, too.
        dependants = [each for each in dimensions if best.param in (each.active_when or ())]
        narrower = _likeliest(dependants, searched, left)
        found.append(narrower if narrower and narrower.p_value < SIGNIFICANT else best)
        if found[-1].p_value >= SIGNIFICANT:
            break
        left = [trial for trial in left if not found[-1].covers(trial.params)]
    return found


def _likeliest(dimensions: list[Dimension], searched: float, trials: list[Run]) -> Failure | None:
    candidates = [each for dimension in dimensions for each in _candidates(dimension, trials)]
    if not candidates:
        return None
    tables, tests, fields = zip(*candidates, strict=True)
    p_values = _fisher(*np.array(tables).T) * tests
    found: dict[str, Failure] = {}
    for at in np.argsort(p_values, kind="stable"):
        p_value, best = float(p_values[at]) * searched, min(found.values(), key=_p, default=None)
        if best and p_value >= min(best.p_value, SIGNIFICANT):
            break
        if fields[at]["param"] not in found:
            finding = _describe(fields[at], p_value, trials)
            if p_value < SIGNIFICANT:
                fair = _at_equal_risk(finding, trials) * tests[at] * searched
                finding.p_value = max(p_value, fair)
            found[finding.param] = finding
    return min(found.values(), key=_p)


def _at_equal_risk(finding: Failure, trials: list[Run]) -> float:
    """Gives the exact log-rank test's p-value: Fisher's test at each epoch, taken together."""
    from scipy.stats import hypergeom

    active = [trial for trial in trials if finding.param in trial.params]
    inside = np.array([finding.covers(trial.params) for trial in active])
    failed = np.array([trial.state == "failed" for trial in active])
    reached = np.array([_exposure(trial) for trial in active])
    chances = np.ones(1)
    for epoch, count in Counter(reached[failed].tolist()).items():
        at_risk = reached >= epoch
        drawn = hypergeom.pmf(range(count + 1), at_risk.sum(), (at_risk & inside).sum(), count)
        chances = np.convolve(chances, drawn)
    return float(chances[finding.failed :].sum())


def _exposure(trial: Run) -> float:
    """Returns the last epoch in which the trial could have failed."""
    if trial.state == "failed":
        return _failing_epoch(trial)
    return trial.last_epoch if trial.state != "complete" and trial.usable else math.inf


def _candidates(
    dimension: Dimension, trials: list[Run]
) -> Iterator[tuple[tuple[int, int, int, int], int, dict[str, Any]]]:
    """Yields each value or end of a range that might be to blame for failures.

    A candidate is the counts for `_fisher`, the number of tests to correct for, and the fields of
    its `Failure`.
    """
    name = dimension.name
    active = [trial for trial in trials if name in trial.params]
    tried = Counter(trial.params[name] for trial in active)
    failed = Counter(trial.params[name] for trial in active if trial.state == "failed")
    total, total_failed = len(active), failed.total()
    if not 0 < total_failed < total:
        return
    if dimension.choices:
        for value, count in failed.items():
            table = count, tried[value], total_failed, total
            yield table, len(dimension.choices), {"param": name, "value": value}
        if len(dimension.extremes) < len(dimension.choices):
            return
    tests = min(_TESTS_IN_A_RANGE, 2 * len(tried))
    for bound, sign, descending in (("low", ">=", True), ("high", "<=", False)):
        inside = inside_failed = 0
        for value in sorted(tried, reverse=descending)[:-1]:
            inside += tried[value]
            if value in failed:
                inside_failed += failed[value]
                table = inside_failed, inside, total_failed, total
                text = f"{sign} {value:.4g}" if isinstance(value, float) else f"{sign} {value}"
                yield table, tests, {"param": name, "value": text, bound: value}


def _fisher(failed: Any, inside: Any, total_failed: Any, total: Any) -> np.ndarray:
    """Gives the chance that `inside` trials drawn at random hold at least `failed` failures."""
    from scipy.stats import hypergeom  # It is slow to load, and most studies have no failure.

    tail = hypergeom.sf(failed - 1, total, total_failed, inside)
    return np.where(failed * total > inside * total_failed, tail, 1.0)


def _describe(fields: dict[str, Any], p_value: float, trials: list[Run]) -> Failure:
    empty: dict[str, Any] = dict.fromkeys(("trials", "failed", "other_trials", "other_failed"), 0)
    finding = Failure(**fields, **empty, reasons={}, p_value=min(p_value, 1e6))
    active = [trial for trial in trials if finding.param in trial.params]
    inside = [trial for trial in active if finding.covers(trial.params)]
    failed = [trial for trial in inside if trial.state == "failed"]
    epoch, count = Counter(_failing_epoch(trial) for trial in failed).most_common(1)[0]
    return finding.model_copy(
        update={
            "trials": len(inside),
            "failed": len(failed),
            "reasons": dict(Counter(trial.reason for trial in failed).most_common()),
            "epoch": epoch if 2 * count > len(failed) else None,
            "other_trials": len(active) - len(inside),
            "other_failed": sum(trial.state == "failed" for trial in active) - len(failed),
        }
    )


def _failing_epoch(trial: Run) -> int:
    """Returns the epoch in which a trial failed: the next one, if it died without a report."""
    return trial.last_epoch + (trial.reason in ("crashed", "hung", "out_of_memory"))
