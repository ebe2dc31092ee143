"""Finds the values, and the ends of ranges, on which failures concentrate.

Every candidate gets Fisher's exact test against the other trials in which its dimension is
active. The p-values are corrected for the candidates tried, each dimension having an equal share.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from hpo.domain.documents import Failure
from hpo.domain.trial import Trial
from hpo.specs.space import extremes
from trials.spaces import Dimension, Space

# Exact tests on few failures reach only a few p-values, which makes the correction severe:
# with failures at random, this level names a cause in about one study in twenty.
SIGNIFICANT = 0.1
# Neighbouring cuts of a range share most of their trials, so they count as this many tests.
_TESTS_IN_A_RANGE = 12
_MOST_FINDINGS = 5


def suspects(trials: Iterable[Trial], space: Space) -> list[Failure]:
    """The significant findings, and after them the likeliest cause of any failures left over.

    A finding's trials are set aside before the next is sought, so that dimensions which merely
    went along with the cause are not blamed for it.
    """
    left = [trial for trial in trials if trial.state != "running" and not trial.interrupted]
    dimensions = list(space.searched())
    found: list[Failure] = []
    while len(found) < _MOST_FINDINGS and any(trial.state == "failed" for trial in left):
        best = _likeliest(dimensions, len(dimensions), left)
        if best is None:
            break
        # A fault in a conditional dimension shows in the value that switches it on, too.
        dependants = [each for each in dimensions if best.param in (each.active_when or ())]
        narrower = _likeliest(dependants, len(dimensions), left)
        found.append(narrower if narrower and narrower.p_value < SIGNIFICANT else best)
        if found[-1].p_value >= SIGNIFICANT:
            break
        left = [trial for trial in left if not found[-1].covers(trial.params)]
    return found


def _likeliest(dimensions: list[Dimension], searched: int, trials: list[Trial]) -> Failure | None:
    candidates = (each for dimension in dimensions for each in _candidates(dimension, trials))
    p_value, fields = min(candidates, key=lambda each: each[0], default=(1.0, None))
    return None if fields is None else _describe(fields, p_value * searched, trials)


def _candidates(
    dimension: Dimension, trials: list[Trial]
) -> Iterator[tuple[float, dict[str, Any]]]:
    name = dimension.name
    active = [trial for trial in trials if name in trial.params]
    tried = Counter(trial.params[name] for trial in active)
    failed = Counter(trial.params[name] for trial in active if trial.state == "failed")
    total, total_failed = len(active), failed.total()
    if not 0 < total_failed < total:
        return
    if dimension.choices:
        for value, count in failed.items():
            p_value = _fisher(count, tried[value], total_failed, total)
            yield p_value * len(dimension.choices), {"param": name, "value": value}
        if len(extremes(dimension)) < len(dimension.choices):
            return
    tests = min(_TESTS_IN_A_RANGE, 2 * len(tried))
    for bound, sign, descending in (("low", ">=", True), ("high", "<=", False)):
        inside = inside_failed = 0
        for value in sorted(tried, reverse=descending)[:-1]:
            inside += tried[value]
            if value in failed:
                inside_failed += failed[value]
                p_value = _fisher(inside_failed, inside, total_failed, total)
                text = f"{sign} {value:.4g}" if isinstance(value, float) else f"{sign} {value}"
                yield p_value * tests, {"param": name, "value": text, bound: value}


@lru_cache(maxsize=100_000)
def _fisher(failed: int, inside: int, total_failed: int, total: int) -> float:
    """The chance that `inside` trials drawn at random hold at least `failed` failures."""
    if failed * total <= inside * total_failed:
        return 1.0  # No more than their share; the exact figure would never be used.
    healthy = total - total_failed
    term = math.comb(total_failed, failed) * math.comb(healthy, inside - failed)
    chance = term / math.comb(total, inside)
    tail = 0.0
    for count in range(failed, min(inside, total_failed) + 1):
        tail += chance
        chance *= (total_failed - count) * (inside - count)
        chance /= (count + 1) * (healthy - inside + count + 1)
    return tail


def _describe(fields: dict[str, Any], p_value: float, trials: list[Trial]) -> Failure:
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


def _failing_epoch(trial: Trial) -> int:
    """A trial that died without a report did so in the epoch after its last."""
    return trial.last_epoch + (trial.reason in ("crashed", "hung", "out_of_memory"))
