"""Races the finalists and the defaults on fresh seeds, until they are told apart."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hpo.config.plan import Plan
from hpo.schemas.run import Trial
from hpo.search.cost import full_seconds
from hpo.search.ranking import standing
from trials.common.objectives import bounded

_MOST_ENTRANTS, _LEAST_ENTRANTS = 8, 2
_RUNS_AN_ENTRANT = 2.2
_MOST_SEEDS = 4
"""No entrant gets more than this multiple of `finalists.seeds`."""
_APART = 1.65
_LEAST_FREEDOM = 2
_PLAIN_GAIN = 4
"""A gain of this many deviations between seeds shows on the usual number of them."""
_COMPARED_SHARE = 0.3
"""For a smaller one, the leader and the defaults each get this share of the race's runs."""


@dataclass(frozen=True)
class Room:
    """Holds the time that is left for reruns, and the workers that share it."""

    seconds: float = math.inf
    workers: int = 1

    def runs(self, seconds_each: float) -> float:
        """Returns how many more runs fit, when one worker is free and the others are half done."""
        if math.isinf(self.seconds) or seconds_each <= 0:
            return math.inf if self.seconds > 0 else 0
        waves = self.seconds / seconds_each
        return math.floor(waves) + (self.workers - 1) * max(0, math.floor(waves - 0.5))


def entrant_count(runs: float, plan: Plan) -> int:
    """Returns how many of the search's trials should race, where so many `runs` fit."""
    if not plan.counts_finalists or math.isinf(runs) or plan.spec.budget.trials:
        return plan.spec.finalists.count
    fitting = round((runs - plan.defaults_runs) / _RUNS_AN_ENTRANT)
    return max(_LEAST_ENTRANTS, min(_MOST_ENTRANTS, fitting))


def steadied(run: Trial, plan: Plan) -> float:
    """Returns a run's merit, with higher better. A last epoch is steadied by those before it."""
    assert run.score is not None
    alone = plan.spec.score == "last" and not run.told
    stood = standing(run, run.last_epoch, plan) if alone else None
    return bounded((plan.sign * run.score + stood[1]) / 2 if stood else plan.sign * run.score)


class Race:
    """Describes the race as it stands. Make a new one once a rerun has ended."""

    def __init__(self, entrants: Sequence[Trial], reruns: Sequence[Trial], plan: Plan) -> None:
        self._entrants, self._reruns, self._plan = entrants, reruns, plan
        self._runs = {e.number: [r for r in reruns if r.source == e.number] for e in entrants}
        self._merits = {
            number: [steadied(run, plan) for run in runs if run.state != "running" and whole(run)]
            for number, runs in self._runs.items()
        }
        scored = [merits for merits in self._merits.values() if merits]
        self._field = statistics.fmean(map(statistics.fmean, scored)) if scored else 0.0
        self._freedom = sum(len(merits) - 1 for merits in scored)
        squares = sum(len(merits) * statistics.pvariance(merits) for merits in scored)
        self.noise = math.sqrt(squares / self._freedom) if self._freedom else None
        """It is the deviation between the seeds of one configuration, once that can be measured."""
        means = [statistics.fmean(merits) for merits in scored]
        spread = statistics.pvariance(means) if means else 0.0
        self._doubt = min(1.0, self.noise**2 / spread) if self.noise and spread else 0.0

    def expected(self, entrant: Trial) -> float:
        """Returns an entrant's mean, drawn toward the field's where its seeds are few and noisy."""
        merits = self._merits[entrant.number]
        if not merits:
            return self._field
        return (sum(merits) + self._doubt * self._field) / (len(merits) + self._doubt)

    def next_entrant(self, room: Room) -> Trial | None:
        """Returns the entrant that the next seed should go to, or None if no seed would help."""
        plan = self._plan
        if repeats_itself(self._entrants, self._reruns, plan):
            return None
        leader = max(self._entrants, key=lambda each: (-self._faults(each), self.expected(each)))
        # The test compares these two, so they have first claim on what is left.
        tested = [leader, *filter(plan.is_defaults, self._entrants if plan.kind.uses_agent else ())]
        left = min(self._runs_left(each, room) for each in tested)
        seeds = self._seeds_to_compare(leader, tested[-1], left)
        owed = {e.number: (e, seeds - self._count(e)) for e in tested if self._count(e) < seeds}
        wanted = sorted((each for each, _ in owed.values()), key=self._count)
        if left > sum(count for _, count in owed.values()):
            wanted = [*self._contenders(leader), *wanted]
        elif self._runs_left(leader, room) <= 0:
            return None
        most = _MOST_SEEDS * plan.spec.finalists.seeds
        return next(
            (e for e in wanted if self._count(e) < most and room.runs(self._seconds(e))), None
        )

    def _runs_left(self, entrant: Trial, room: Room) -> float:
        """Returns how many more runs the race can pay for, if all took as long as this one's."""
        return min(room.runs(self._seconds(entrant)) - self._plan.further_runs, self._allowed())

    def _seeds_to_compare(self, leader: Trial, defaults: Trial, left: float) -> int:
        """Returns the seeds that each of these should have. A gain near the noise needs more."""
        usual, gain = (
            self._plan.spec.finalists.seeds,
            self.expected(leader) - self.expected(defaults),
        )
        if leader is defaults or gain >= _PLAIN_GAIN * (self.noise or 0):
            return usual
        return max(
            usual, min(int(_COMPARED_SHARE * (len(self._reruns) + left)), _MOST_SEEDS * usual)
        )

    def _contenders(self, leader: Trial) -> list[Trial]:
        """Returns the leader and its closest rival, unless the leader is clear of them all."""
        rivals = [
            each
            for each in self._entrants
            if each is not leader and self._faults(each) <= self._faults(leader)
        ]
        if not rivals:
            return []
        if self.noise is None or self._freedom < _LEAST_FREEDOM:
            return sorted([leader, max(rivals, key=self.expected)], key=self._count)

        def margin(rival: Trial) -> float:
            error = math.sqrt(sum(1 / max(1, self._count(each)) for each in (leader, rival)))
            widened = _APART * (1 + 1 / self._freedom) * (self.noise or 0) * error
            return self.expected(leader) - self.expected(rival) - widened

        most = _MOST_SEEDS * self._plan.spec.finalists.seeds
        close = [r for r in rivals if margin(r) < 0 and min(map(self._count, (r, leader))) < most]
        return sorted([leader, min(close, key=margin)], key=self._count) if close else []

    def _count(self, entrant: Trial) -> int:
        return len(self._runs[entrant.number])

    def _faults(self, entrant: Trial) -> float:
        """Returns the share of its ended runs that gave no active policy within the constraints."""
        ended = [
            r for r in self._runs[entrant.number] if r.state != "running" and not r.interrupted
        ]
        return sum(not run.usable or run.admissible < 1 for run in ended) / max(1, len(ended))

    def _seconds(self, entrant: Trial) -> float:
        done = [run.seconds for run in self._runs[entrant.number] if run.state == "complete"]
        return statistics.fmean(done) if done else full_seconds(entrant, self._plan)

    def _allowed(self) -> int:
        """Returns the runs that the count of trials still pays for."""
        plan = self._plan
        most = (
            max(plan.finalist_runs, plan.trials // 2)
            + plan.spec.finalists.seeds * plan.has_defaults
        )
        return most - len(self._reruns)


def repeats_itself(entrants: Sequence[Trial], reruns: Sequence[Trial], plan: Plan) -> bool:
    """Says whether a user's trainer ignores its seed: each rerun so far had its source's curve."""
    sources = {each.number: each for each in entrants if each.state == "complete"}
    ended = [
        r for r in reruns if r.source in sources and r.state != "running" and not r.interrupted
    ]
    curves = {number: _curve(each) for number, each in sources.items()}
    if plan.kind.uses_agent or not ended or any(_curve(r) != curves[r.source or 0] for r in ended):
        return False
    # Where the best trials tie on a flat curve, scores are so coarse that one may repeat by chance.
    tied = len({*curves.values()}) < len(curves) and all(len({*c}) < 3 for c in curves.values())
    return not tied or max(Counter(r.source for r in ended).values()) >= plan.spec.finalists.seeds


def _curve(run: Trial) -> tuple[float | None, ...]:
    return *(each.score for each in run.epochs), run.score


def whole(run: Trial) -> bool:
    return run.usable and not run.interrupted
