"""Races the finalists and the defaults on fresh seeds, until they are told apart."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hpo.analysis.ranking import result_rank, rung_score
from hpo.config.plan import Plan
from hpo.schemas.documents import FinalistResult
from hpo.schemas.run import Run
from hpo.selection.room import Room
from hpo.selection.seeds import fit_seeds
from trials.common.objectives import bounded, mean

_MOST_CANDIDATES, LEAST_CANDIDATES = 8, 2
_RUNS_A_CANDIDATE = 2.2
_MOST_SEEDS = 4
"""No candidate gets more than this multiple of `finalists.seeds`."""
_APART = 1.65
_LEAST_FREEDOM = 2
_PLAIN_GAIN = 4
"""A gain of this many deviations between seeds shows on the usual number of them."""
_COMPARED_SHARE = 0.3
"""For a smaller one, the leader and the defaults each get this share of the race's runs."""


def candidate_count(runs: float, plan: Plan) -> int:
    """Returns how many of the search's trials should race, where so many `runs` fit."""
    if not plan.counts_finalists or math.isinf(runs) or plan.spec.budget.trials:
        return plan.spec.finalists.count
    fitting = round((runs - plan.defaults_runs) / _RUNS_A_CANDIDATE)
    return max(LEAST_CANDIDATES, min(_MOST_CANDIDATES, fitting))


def steadied(run: Run, plan: Plan) -> float:
    """Returns a run's merit, with higher better. A last epoch is steadied by those before it."""
    assert run.score is not None
    alone = plan.spec.score == "last" and not run.final
    stood = rung_score(run, run.last_epoch, plan.scoring) if alone else None
    return bounded((plan.sign * run.score + stood[1]) / 2 if stood else plan.sign * run.score)


@dataclass(frozen=True)
class Winner:
    trial: Run
    runs: list[Run]
    """The winner's reruns that count, or its search trial if no finalist has any."""
    policy: Run
    table: list[FinalistResult]
    seed_noise: float | None = None

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run.score is not None]


class Race:
    """Describes the race as it stands. Make a new one once a rerun has ended."""

    def __init__(self, candidates: Sequence[Run], reruns: Sequence[Run], plan: Plan) -> None:
        self.candidates, self.reruns, self._plan = candidates, reruns, plan
        self._runs = {e.number: [r for r in reruns if r.trial == e.number] for e in candidates}
        whole = [run for runs in self._runs.values() for run in runs if run.ended and run.whole]
        fit = fit_seeds([(run.trial, run.seed, steadied(run, plan)) for run in whole])
        self._merits = {number: fit.merits.get(number, []) for number in self._runs}
        self.noise, self._error, self._freedom = fit.noise, fit.error, fit.freedom
        means = [statistics.fmean(merits) for merits in fit.merits.values()]
        self._field = statistics.fmean(means) if means else 0.0
        spread = statistics.pvariance(means) if means else 0.0
        self._doubt = min(1.0, fit.error**2 / spread) if spread else 0.0

    def expected(self, candidate: Run) -> float:
        """Returns a candidate's mean, drawn toward the field's if its seeds are few and noisy."""
        merits = self._merits[candidate.number]
        if not merits:
            return self._field
        return (sum(merits) + self._doubt * self._field) / (len(merits) + self._doubt)

    @property
    def exact(self) -> bool:
        """Says whether a user's trainer ignores its seed: each rerun had its source's curve."""
        sources = {each.number: each for each in self.candidates if each.state == "complete"}
        plan = self._plan
        ended = [r for r in self.reruns if r.trial in sources and r.ended and not r.interrupted]
        curves = {number: _curve(each) for number, each in sources.items()}
        if plan.problem or not ended or any(_curve(r) != curves[r.trial] for r in ended):
            return False
        # If the best trials tie on a flat curve, scores are so coarse that one may repeat by luck.
        tied = len({*curves.values()}) < len(curves) and all(len({*c}) < 3 for c in curves.values())
        return (
            not tied or max(Counter(r.trial for r in ended).values()) >= plan.spec.finalists.seeds
        )

    @property
    def defaults(self) -> Run | None:
        return next(filter(self._plan.is_defaults, self.candidates), None)

    def whole_runs(self, candidate: Run) -> list[Run]:
        return [run for run in self._runs[candidate.number] if run.whole]

    def winner(self) -> Winner:
        """Picks the candidate with the best mean on fresh seeds.

        The search's own score is the lucky one, and is left out. A configuration that failed, was
        inactive or broke a constraint on a seed ranks below those that never did. Where seeds are
        shared out unequally, a mean of few seeds counts for less. The defaults win a tie.
        """
        # A rerun that was cut short would drag its mean down, so it counts only as a last resort.
        plan, any_whole = self._plan, any(run.whole for run in self.reruns)
        table, counted = [], {}
        for each in self.candidates:
            runs = self._runs[each.number]
            counted[each.number] = own = [r for r in runs if (r.whole if any_whole else r.usable)]
            entry = FinalistResult(
                trial=each.number,
                search_score=each.score or 0,
                score=mean([run.score or 0 for run in own]) if own else None,
                seeds=[run.score if run in own else None for run in runs],
                defaults=plan.is_defaults(each),
                failed=sum(run.state == "failed" for run in runs),
                inactive=sum(not run.active for run in runs),
                infeasible=sum(run.violation > 0 for run in own),
            )
            table.append(entry)

        def merit(candidate: Run) -> tuple[float, ...]:
            entry, raced = table[self.candidates.index(candidate)], plan.races and any_whole
            seeds = max(1, len(entry.seeds)) if raced else 1
            shares = [-n / seeds for n in (entry.failed, entry.inactive, entry.infeasible)]
            expected = self.expected(candidate) if raced else plan.sign * (entry.score or 0)
            return entry.score is not None, *shares, expected, entry.defaults

        chooses = any(counted.values()) and not plan.retrains
        best = max(self.candidates, key=merit) if chooses else self.candidates[0]
        runs = counted[best.number] or [best]
        policy = max(runs, key=lambda run: result_rank(run, plan.scoring))
        return Winner(best, runs, policy, table, None if self.exact else self.noise)

    def next_candidate(self, room: Room) -> Run | None:
        """Returns the candidate that the next seed should go to, or None if no seed would help."""
        plan = self._plan
        if self.exact:
            return None
        leader = max(self.candidates, key=lambda each: (-self._faults(each), self.expected(each)))
        room = self._before_further(leader, room)
        # The test compares these two, so they have first claim on what is left.
        tested = [leader, *filter(plan.is_defaults, self.candidates if plan.problem else ())]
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

    def further_pair(self, winner: Run) -> list[float]:
        """Returns the seconds that one further seed takes the winner and the defaults."""
        return [self._seconds(winner), self._seconds(self.defaults or winner)]

    def _before_further(self, leader: Run, room: Room) -> Room:
        """Keeps time back for the further reruns, unless one of them can no longer finish."""
        pair = self.further_pair(leader)
        return room.before(pair * (self._plan.further_runs // 2)) if room.runs(max(pair)) else room

    def _runs_left(self, candidate: Run, room: Room) -> float:
        """Returns how many more runs the race can pay for, if all took as long as this one's."""
        return min(room.runs(self._seconds(candidate)), self._allowed())

    def _seeds_to_compare(self, leader: Run, defaults: Run, left: float) -> int:
        """Returns the seeds that each of these should have. A gain near the noise needs more."""
        usual, gain = (
            self._plan.spec.finalists.seeds,
            self.expected(leader) - self.expected(defaults),
        )
        if leader is defaults or gain >= _PLAIN_GAIN * (self.noise or 0):
            return usual
        return max(
            usual, min(int(_COMPARED_SHARE * (len(self.reruns) + left)), _MOST_SEEDS * usual)
        )

    def _contenders(self, leader: Run) -> list[Run]:
        """Returns the leader and its closest rival, unless the leader is clear of them all."""
        rivals = [
            each
            for each in self.candidates
            if each is not leader and self._faults(each) <= self._faults(leader)
        ]
        if not rivals:
            return []
        if self.noise is None or self._freedom < _LEAST_FREEDOM:
            return sorted([leader, max(rivals, key=self.expected)], key=self._count)

        def margin(rival: Run) -> float:
            error = math.sqrt(sum(1 / max(1, self._count(each)) for each in (leader, rival)))
            widened = _APART * (1 + 1 / self._freedom) * self._error * error
            return self.expected(leader) - self.expected(rival) - widened

        most = _MOST_SEEDS * self._plan.spec.finalists.seeds
        close = [r for r in rivals if margin(r) < 0 and min(map(self._count, (r, leader))) < most]
        return sorted([leader, min(close, key=margin)], key=self._count) if close else []

    def _count(self, candidate: Run) -> int:
        return len(self._runs[candidate.number])

    def _faults(self, candidate: Run) -> float:
        """Returns the share of its ended runs that gave no active policy within the constraints."""
        ended = [r for r in self._runs[candidate.number] if r.ended and not r.interrupted]
        return sum(not run.usable or run.admissible < 1 for run in ended) / max(1, len(ended))

    def _seconds(self, candidate: Run) -> float:
        done = [r.total_seconds for r in self._runs[candidate.number] if r.state == "complete"]
        return statistics.fmean(done) if done else self._plan.rerun_seconds(candidate)

    def _allowed(self) -> int:
        """Returns the runs that the count of trials still pays for."""
        plan = self._plan
        most = (
            max(plan.finalist_runs, plan.trials // 2)
            + plan.spec.finalists.seeds * plan.has_defaults
        )
        return most - len(self.reruns)


def _curve(run: Run) -> tuple[float | None, ...]:
    return *(each.score for each in run.epochs), run.score
