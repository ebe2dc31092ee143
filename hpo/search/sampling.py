"""Suggests the next configuration.

A sampler proposes; then the proposal is adjusted for what that sampler cannot
know: values that have hardly been tried, values that fail, and what a configuration costs.
Everything is drawn from the study's seed and the trial's number, so nothing needs to be stored.
"""

import math
import random
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, GPSampler, TPESampler

from hpo.config.distributions import distribution
from hpo.config.plan import Plan
from hpo.schemas.documents import Failure
from hpo.schemas.remembered import Remembered
from hpo.schemas.run import Trial
from hpo.search import attribution
from hpo.search.coordinates import few_values
from hpo.search.cost import CostModel, Costs, relative_operations, timed
from hpo.search.mirror import optuna_study, optuna_trial
from hpo.search.proposals import Proposer
from hpo.search.ranking import Standings, sampler_rank, sampler_ranks
from hpo.search.trust import without_misjudged
from trials.common.contract import Params, Value
from trials.common.space import Dimension

_REDRAWS = 30
_GP_TRIALS = 100
_PROBE_CHANCE = 0.03
_EARLY_TEST_CHANCE, _LATE_TEST_CHANCE = 0.4, 0.1
_FAILURES_TO_CONVICT = 5
_TELLING_RATE = 0.2
_AFFORDABLE_OPERATIONS = 3
_COVERAGE = 1.4
_TRIALS_BEFORE_COVERING = 12


class Sampler:
    def __init__(self, plan: Plan, suspects: attribution.Suspects) -> None:
        self._plan, self._space, self._suspects = plan, plan.space, suspects
        self._kind = plan.spec.search.sampler
        self._dimensions = list(plan.space.searched())
        self._distributions = {each.name: distribution(each) for each in self._dimensions}
        self._openings = plan.openings
        self._rank = Remembered(partial(sampler_rank, plan=plan))
        self._standings, self._costs = Standings(plan), Costs(plan)
        proposes = self._kind == "auto"
        self._proposer = Proposer(plan, self._rank) if proposes else None
        self._stand_ins: dict[int, Params] = {}

    def suggest(self, number: int, history: Sequence[Trial], seconds: float = math.inf) -> Params:
        """Returns the parameters of trial `number`, which should take at most `seconds`.

        `history` is as `Search` shows it to a sampler: no trial in it ever changes.
        """
        if number < len(self._openings):
            opening = self._openings[number]
            return self._space.admitted(opening) if self._plan.spec.task.declares_space else opening
        rng = random.Random(f"{self._plan.spec.search.seed} {number}")
        if self._kind == "random":
            return self._space.configure(self._draw(rng))
        ended = [trial for trial in history if trial.state != "running"]
        if self._proposer:
            judged = [t for t in history if t.usable or t.state != "running"]
            judged = without_misjudged(
                [t for t in judged if not t.interrupted], self._plan, self._standings
            )
            values = self._proposer.propose(judged, rng)
            self._cover_one(values, history, rng)
        else:
            running = [trial for trial in history if trial.state == "running"]
            values = self._propose(number, ended, running, rng)
        if self._kind == "auto":
            values = self._economise(values, ended, seconds, rng)
        findings = self._findings(ended)
        self._steer(values, number, findings, rng)
        return self._distinct(values, history, findings, rng)

    def _draw(self, rng: random.Random) -> Params:
        return {each.name: each.value_at(rng.random()) for each in self._dimensions}

    def _propose(
        self, number: int, ended: list[Trial], running: list[Trial], rng: random.Random
    ) -> Params:
        informative = [trial for trial in ended if not trial.interrupted]
        if len(informative) < 10 or not self._dimensions:
            return self._draw(rng)
        # Ranks stand in for scores: they put broken trials last, and no outlier can skew them.
        keyed = zip(
            sampler_ranks(informative, self._plan, rng, self._rank), informative, strict=True
        )
        informative = [trial for _, trial in sorted(keyed, key=lambda pair: pair[0])]
        ranks = {trial.number: float(rank) for rank, trial in enumerate(informative)}
        if self._kind == "gp":
            stride = math.ceil(len(informative) / _GP_TRIALS)
            informative = informative[::-stride]
        known = sorted([*informative, *running], key=lambda trial: trial.number)
        self._stand_ins = {trial.number: self._filled_in(trial) for trial in known}
        listed = [
            optuna_trial(n, value=ranks.get(n), params=params, distributions=self._distributions)
            for n, params in self._stand_ins.items()
        ]
        sampler = self._model(rng.getrandbits(32))
        proposed = sampler.sample_relative(
            optuna_study(listed), optuna_trial(number), self._distributions
        )
        return {each.name: each.nearest(proposed[each.name]) for each in self._dimensions}

    def _model(self, seed: int) -> BaseSampler:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            if self._kind == "gp":
                return GPSampler(seed=seed, n_startup_trials=0)
            return TPESampler(seed=seed, n_startup_trials=0, multivariate=True)

    def _filled_in(self, trial: Trial) -> Params:
        """Returns a trial's parameters, with random values for its inactive dimensions.

        These stand-ins favour no value, and let one model serve the whole conditional space.
        """
        if trial.number in self._stand_ins:
            return self._stand_ins[trial.number]
        drawn = self._draw(random.Random(f"inactive {trial.number}"))
        return {name: trial.params.get(name, value) for name, value in drawn.items()}

    def _cover_one(self, values: Params, history: Sequence[Trial], rng: random.Random) -> None:
        """Does the same for one value at most, so that the trial stays near its start."""
        if len(history) < _TRIALS_BEFORE_COVERING or rng.random() < 0.4:
            return
        options = {each.name: few_values(each) for each in self._dimensions}
        active = options.keys() & self._space.configure(values)
        wanting = [
            (name, value)
            for name, choices in options.items()
            for value in (_neglected(name, choices, history) if name in active else ())
        ]
        values.update([rng.choice(wanting)] if wanting else [])

    def _economise(
        self, values: Params, ended: list[Trial], seconds: float, rng: random.Random
    ) -> Params:
        """Makes a costly proposal cheaper, a dimension at a time, until it is affordable."""
        # The limit has a heavy tail, so that giants are rare and not impossible.
        affordable = _AFFORDABLE_OPERATIONS * (1 - rng.random()) ** -0.5
        counted = partial(relative_operations, plan=self._plan)
        values = self._cheapen(values, counted, affordable, self._shuffled(rng), rng)
        order = self._shuffled(rng)  # It is drawn even if unused, so that seeds keep their trials.
        if math.isfinite(seconds) and (measured := timed(ended)):
            return self._cheapen(
                values, CostModel(measured, self._costs).seconds, seconds, order, rng
            )
        return values

    def _shuffled(self, rng: random.Random) -> list[Dimension]:
        return rng.sample(self._dimensions * 3, 3 * len(self._dimensions))

    def _cheapen(
        self,
        values: Params,
        cost: Callable[[Params], float],
        limit: float,
        order: list[Dimension],
        rng: random.Random,
    ) -> Params:
        current = cost(self._space.configure(values))
        for dimension in order:
            if current <= limit:
                break
            changed = {**values, dimension.name: dimension.value_at(rng.random())}
            if (cheaper := cost(self._space.configure(changed))) < 0.9 * current:
                values, current = changed, cheaper
        return values

    def _findings(self, ended: list[Trial]) -> list[Failure]:
        inherited = self._plan.warm_start.failures if self._plan.warm_start else ()
        unrefuted = [each for each in inherited if not each.refuted_by(ended)]
        return [*reversed(self._suspects.among(ended)), *unrefuted]

    def _steer(
        self, values: Params, number: int, findings: list[Failure], rng: random.Random
    ) -> None:
        """Samples a value suspected of failures until it is cleared or blamed.

        Once blamed, the value is avoided except for rare probes.
        """
        for finding in findings:
            dimension = self._space.by_name[finding.param]
            if finding.p_value < attribution.SIGNIFICANT or finding.failed >= _FAILURES_TO_CONVICT:
                # For a mere suspect, it is now trials without it that can settle the matter.
                if rng.random() < _PROBE_CHANCE:
                    _move(values, dimension, finding, rng, inside=True)
                elif rng.random() < _avoidance(finding):
                    _move(values, dimension, finding, rng, inside=False)
            elif finding.failed >= _TELLING_RATE * finding.trials:
                # Evidence is worth most early, while the rest of the study can still use it.
                early = number < min(40, self._plan.trials / 2)
                chance = _EARLY_TEST_CHANCE if early else _LATE_TEST_CHANCE
                # Near what is known, a search seldom meets a fault again unless it looks for it.
                if rng.random() < 2 * chance:
                    _move(values, dimension, finding, rng, inside=True)

    def _distinct(
        self, values: Params, history: Sequence[Trial], findings: list[Failure], rng: random.Random
    ) -> Params:
        """Redraws dimensions until the configuration is new, or at least is not running.

        In a discrete space TPE repeats itself, and would give two workers the same trial. A redraw
        never strays into the values of `findings`.
        """
        params = self._space.configure(values)
        running = [trial.params for trial in history if trial.state == "running"]
        for taken in ([trial.params for trial in history], running):
            changed, candidate = dict(values), params
            for _ in range(_REDRAWS if self._dimensions else 0):
                # An objective may have used only some of the values that it was offered.
                if not any(each and each.items() <= candidate.items() for each in taken):
                    return candidate
                dimension = rng.choice(self._dimensions)
                drawn = {dimension.name: dimension.value_at(rng.random())}
                changed |= {} if any(each.covers(drawn) for each in findings) else drawn
                candidate = self._space.configure(changed)
        return params


def _neglected(name: str, choices: Sequence[Value], history: Sequence[Trial]) -> list[Value]:
    if not choices:
        return []
    tried = Counter(trial.params[name] for trial in history if name in trial.params)
    total, count = tried.total(), len(choices)
    quota = min(0.75 * total / count, _COVERAGE * math.sqrt(total) * min(1, 3 / count))
    return [choice for choice in choices if tried[choice] < quota]


def _avoidance(finding: Failure) -> float:
    """Returns the chance of steering a trial away from a finding's values.

    It grows with the certainty of the finding, and with how much more often its trials fail.
    """
    excess = finding.failed / finding.trials - finding.other_failed / max(1, finding.other_trials)
    return min(1, excess / _TELLING_RATE) / (1 + finding.p_value / 4)


def _move(
    values: Params, dimension: Dimension, finding: Failure, rng: random.Random, *, inside: bool
) -> None:
    if dimension.fixed or finding.covers(values) == inside:
        return
    for _ in range(_REDRAWS):
        value = dimension.value_at(rng.random())
        if finding.covers({dimension.name: value}) == inside:
            values[dimension.name] = value
            return
