"""Keeps a study's `optuna.Study` in memory, with the sampler and the pruner that it chose.

Our own rows are the record. What a sampler or a pruner stores in Optuna's system attributes is
copied into them, with the states of its random generators, so that a restart loses neither.
"""

import json
import math
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import optuna
from optuna import pruners, samplers
from optuna.distributions import check_distribution_compatibility, json_to_distribution
from optuna.samplers._lazy_random_state import LazyRandomState
from optuna.trial import FrozenTrial, TrialState
from pydantic_core import to_jsonable_python

from hpo.analysis.ranking import search_rank
from hpo.config.plan import Plan
from hpo.config.resolve import grid_of
from hpo.controller.budget import is_timed
from hpo.samplers.remote_gp import RemoteGPSampler
from hpo.samplers.sampler import FIXED, RANK, Sampler
from hpo.samplers.wrappers import SECONDS, AvoidFailures, CostAware
from hpo.schemas.documents import Failure
from hpo.schemas.errors import SearchError
from hpo.schemas.run import Run, joined
from hpo.storage.study import Study
from trials.common.contract import Params, Report, Value
from trials.common.errors import printable
from trials.common.objectives import OWN_CONSTRAINT
from trials.common.optuna_types import TrialTable, distribution, frozen_trial
from trials.common.space import Dimension

# A paused trial counts as pruned, which is all that is known of it for now.
_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "failed": TrialState.FAIL,
}
_OURS = ("hpo:", "constraints:")
_SAMPLERS: dict[str, Callable[..., samplers.BaseSampler]] = {
    "tpe": samplers.TPESampler,
    "gp": RemoteGPSampler,
    "grid": samplers.BruteForceSampler,  # Unlike `GridSampler`, it follows conditions.
    "nsgaii": samplers.NSGAIISampler,
    "qmc": lambda seed: samplers.QMCSampler(seed=seed, warn_independent_sampling=False),
    "cmaes": lambda seed: samplers.CmaEsSampler(
        seed=seed, consider_pruned_trials=True, warn_independent_sampling=False
    ),
}


def _named_pruner(plan: Plan) -> pruners.BasePruner:
    epochs = None if plan.learns_epochs else plan.training.epochs
    if plan.spec.search.pruner == "asha":
        return pruners.SuccessiveHalvingPruner(max(1, round(epochs / 9)) if epochs else "auto", 3)
    if plan.spec.search.pruner == "hyperband":
        return pruners.HyperbandPruner(max_resource=epochs or "auto")
    return pruners.MedianPruner() if plan.spec.search.pruner == "median" else pruners.NopPruner()


def _constraints_func(sampler: Any) -> Callable[[FrozenTrial], Sequence[float]] | None:
    return getattr(getattr(sampler, "_base_sampler", sampler), "_constraints_func", None)


def _generators(owner: object, path: str = "", depth: int = 5) -> Iterator[tuple[str, Any]]:
    for name, value in vars(owner).items() if depth else ():
        if isinstance(value, np.random.RandomState | np.random.Generator | random.Random):
            yield path + name, value
        elif isinstance(value, samplers.BaseSampler | LazyRandomState):
            yield from _generators(value, f"{path}{name}.", depth - 1)


def _random_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (
        generator.getstate() if isinstance(generator, random.Random) else generator.get_state(False)
    )


def _set_random_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    else:
        generator.set_state(state)


class OptunaStudy(optuna.Study):
    def __init__(self, study: Study, objects: Mapping[str, Any]) -> None:
        """Takes the `sampler` and the `pruner` that a caller in Python gave as `objects`."""
        self.record, plan, search = study, study.plan, study.plan.spec.search
        self._table = TrialTable(study.name, plan.objectives.directions.values())
        with warnings.catch_warnings(action="ignore"):  # Optuna calls some of them experimental.
            named = _SAMPLERS.get(search.sampler, samplers.RandomSampler)
            self._chosen = objects.get("sampler") or named(seed=search.seed)
        super().__init__(
            study.name, self._table, self._chosen, objects.get("pruner") or _named_pruner(plan)
        )
        self._table.get_study_system_attrs(0).update(study.progress.system_attrs)
        states = json.loads(study.progress.random_states)
        for path, generator in _generators(self._chosen):
            if path in states:
                _set_random_state(generator, states[path])
        self._stale: dict[int, Run] = {}
        self._asked: dict[int, optuna.Trial] = {}
        self.follow_plan()

    def follow_plan(self) -> None:
        """Fits the sampler to the plan's space, which an objective may have added to."""
        plan, seed = self.record.plan, self.record.plan.spec.search.seed
        self._distributions = {each.name: distribution(each) for each in plan.space.searched()}
        sampler, self._cost_aware = self._chosen, None
        if plan.spec.search.sampler == "auto":
            # Only a built-in agent is sure to ignore a dimension that does not bind.
            unbound = {
                name: {"binds_when": None} for name in plan.space.by_name if not plan.problem
            }
            defaults = {d.name: d.default for d in plan.space.dimensions if plan.has_defaults}
            own = Sampler(seed, defaults, space=plan.space.changed(**unbound), known=plan.known)
            sampler = self._cost_aware = CostAware(own, plan.space, seed, plan.relative_operations)
        whole = grid_of(sampler) is not None
        early = min(40, plan.trials / 2)
        self.sampler = sampler if whole else AvoidFailures(sampler, plan.space, seed, early)

    @property
    def user_attrs(self) -> dict[str, Any]:
        return deepcopy(self.record.progress.user_attrs)

    def stop(self) -> None:
        self.record.progress.stopped = True

    def update(self, run: Run) -> None:
        self._stale[run.number] = run

    def forget(self, number: int) -> None:
        self._stale.pop(number, None)
        self._table.trials.pop(number, None)

    def prepare(self, findings: list[Failure], seconds: float) -> None:
        """Tells the sampler which values to avoid, and the most `seconds` for the next trial."""
        if isinstance(self.sampler, AvoidFailures):
            self.sampler.findings = findings
        if self._cost_aware:
            self._cost_aware.seconds = seconds
        self._refresh()

    def begin(self, number: int, fixed: Params | None) -> Params:
        """Starts a trial, and samples all that is declared. It may run on a thread of its own."""
        plan, values = self.record.plan, dict[str, Value]()
        if fixed and not plan.spec.task.declares_space:
            fixed = plan.space.admitted(fixed)
        self._table.put(frozen_trial(number, system_attrs={} if fixed is None else {FIXED: fixed}))
        listed = getattr(grid_of(self._chosen), "_param_names", self._distributions)
        with self._calling("sampler"):
            trial = self._asked[number] = optuna.Trial(self, number)
            for each in () if plan.spec.task.declares_space else plan.space.parents_first:
                if not each.is_active(values):
                    continue
                values[each.name] = (fixed or {}).get(each.name, each.default)
                if each.name in listed and not each.fixed:
                    values[each.name] = value = self._suggested(trial, each)
                    if each.admitted(value) is None:
                        raise ValueError(f"{each.name} = {value} is outside space.{each.name}")
        return values and plan.space.configure(values)

    def suggest(self, run: Run, dimension: Dimension) -> Value | None:
        """Samples a value for an objective, or returns None where Optuna could not."""
        known = self._distributions.get(dimension.name)
        self._refresh()
        with self._calling("sampler"):
            trial = self._asked.get(run.number) or optuna.Trial(self, run.number)
            self._asked[run.number], wanted = trial, distribution(dimension)
            try:  # Optuna refuses choices or a scale that differ from trial to trial.
                for other in filter(
                    None, [known, (trial.relative_search_space or {}).get(dimension.name)]
                ):
                    check_distribution_compatibility(other, wanted)
            except ValueError:
                if grid_of(self._chosen):  # A drawn value would repeat some points and miss others.
                    raise
                return None
            if dimension.admitted(trial._fixed_params.get(dimension.name)) is None:
                trial._fixed_params = {
                    k: v for k, v in trial._fixed_params.items() if k != dimension.name
                }
            return self._suggested(trial, dimension)

    def _suggested(self, trial: optuna.Trial, dimension: Dimension) -> Value:
        value = trial._suggest(dimension.name, wanted := distribution(dimension))
        return wanted.to_external_repr(wanted.to_internal_repr(value))

    def should_prune(self, run: Run) -> bool:
        self._refresh()
        with self._calling("pruner"):
            advice = bool(self.pruner.prune(self, self._table.trials[run.number]))
        self.keep_state(run)
        return advice

    def with_constraints(self, run: Run, report: Report) -> Report:
        """Adds what the sampler's `constraints_func` says to a final report, for the race too."""
        if not (report.final and (function := _constraints_func(self._chosen))):
            return report
        objectives, epoch = self.record.plan.objectives, report.epoch
        figures = objectives.figures(epoch.score, epoch.metrics)
        values = [figures.get(name, math.nan) for name in objectives.directions]
        trial = frozen_trial(run.trial, values=values, params=run.params, user_attrs=run.user_attrs)
        with self._calling("sampler"):
            own = {f"{OWN_CONSTRAINT}{at}": float(v) for at, v in enumerate(function(trial))}
        added = {"metrics": epoch.metrics | own, "violation": objectives.violation(figures | own)}
        return report.model_copy(update={"epoch": epoch.model_copy(update=added)})

    def finish(self, run: Run) -> None:
        """Tells the sampler of a trial that has ended."""
        self._refresh()
        self._asked.pop(run.number, None)
        ended = self._table.trials[run.number]
        state, values = ended.state, ended.values if ended.state == TrialState.COMPLETE else None
        self._table.put(self._frozen(run, TrialState.RUNNING))
        if _constraints_func(self._chosen) and not run.final:
            if values:
                raise SearchError(
                    "The sampler has a constraints_func, which needs a function that returns its "
                    "score. Leave it out, and bound a metric under `constraints`."
                )
            state = TrialState.FAIL  # It was stopped before it set what that function reads.
        with self._calling("sampler"):
            self.tell(run.number, values, state)
        self.update(run)
        self.keep_state(run)

    def keep_state(self, run: Run, *, sampled: bool = False) -> None:
        """Copies what the sampler and the pruner have stored into the run and its study."""
        progress, stored = self.record.progress, self._table.trials[run.number].system_attrs
        own = {key: value for key, value in stored.items() if not key.startswith(_OURS)}
        run.system_attrs = to_jsonable_python(own, fallback=str)
        progress.system_attrs = to_jsonable_python(
            self._table.get_study_system_attrs(0), fallback=str
        )
        if sampled and not self._cost_aware:
            states = {path: _random_state(each) for path, each in _generators(self._chosen)}
            progress.random_states = json.dumps(states, default=np.ndarray.tolist)

    @contextmanager
    def _calling(self, part: str) -> Iterator[None]:
        self._thread_local.cached_all_trials = None
        try:
            yield
        except Exception as error:
            chosen = getattr(self.record.plan.spec.search, part).removeprefix("python:")
            said = printable(f"{type(error).__name__}: {error}")[:500].rstrip(".")
            raise SearchError(f"The {part} {chosen} failed with {said}.") from error

    def _refresh(self) -> None:
        stale, self._stale = self._stale, {}
        for run in stale.values():
            self._table.put(self._frozen(run, _STATES.get(run.state, TrialState.PRUNED)))

    def _frozen(self, run: Run, state: TrialState) -> FrozenTrial:
        plan, objectives = self.record.plan, self.record.plan.objectives
        figures, rank = run.figures(objectives), search_rank(run, plan.scoring)
        held = self._table.trials.get(run.number)
        attrs = dict(held.system_attrs if held else run.system_attrs)
        attrs |= {
            f"constraints:{name}": each for name, each in objectives.excesses(figures).items()
        }
        rank = (
            (*rank[:3], *objectives.merits(figures)) if objectives.several and run.usable else rank
        )
        attrs[RANK] = rank if (run.usable or run.ended) and not run.interrupted else None
        if is_timed(run):
            attrs[SECONDS] = run.full_seconds(plan.training.epochs)
        # Optuna has no curves for several objectives. An idle policy's score must not attract it.
        worst = -plan.sign * math.inf
        steps = {
            e.place: e.score if e.active else worst
            for e in (() if objectives.several else run.epochs)
        }
        if plan.suite:  # One environment's curve does not lead to the joined score.
            done = run.scored_parts
            steps = {count: joined(done[:count]) for count in range(1, len(done) + 1)}
        values = [steps[max(steps)]] if steps and state == TrialState.PRUNED else None
        if state == TrialState.COMPLETE:
            values = [figures[name] for name in objectives.directions]
        params = {
            name: value
            for name, value in run.params.items()
            if name in self._distributions or name in run.distributions
        }
        own = {name: json_to_distribution(text) for name, text in run.distributions.items()}
        distributions = {name: own.get(name) or self._distributions[name] for name in params}
        started = datetime.now() - timedelta(seconds=run.seconds)
        return frozen_trial(
            run.number,
            state,
            datetime_start=started,
            datetime_complete=datetime.now() if state.is_finished() else None,
            values=values,
            params=params,
            distributions=distributions,
            intermediate_values=steps,
            user_attrs=dict(run.user_attrs),
            system_attrs=attrs,
        )
