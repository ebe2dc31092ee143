"""Defines the plan, which is a study file as it was resolved at submission.

The plan is stored, so a study keeps the defaults that it started with.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from hpo.config.study_file import OBJECT, StudySpec
from hpo.schemas.documents import Failure
from hpo.schemas.limits import MAX_TRIALS
from hpo.schemas.run import Part, Run, Scoring
from trials.common.choices import packed
from trials.common.contract import Params, Training
from trials.common.objectives import Objectives
from trials.common.space import Space
from trials.common.task import NO_SNAPSHOT, Kind, TaggedTask
from trials.rl.agents.registry import Cost
from trials.rl.problem import Problem
from trials.runners.runner import Runner, runner_of

OPERATIONS_A_SECOND = 1e10
"""A core gets through about this many of the cost model's operations."""
_SEEDS = 2**32
# Odd, so trials get distinct seeds; large, so studies with nearby seeds share none.
_SEED_STRIDE = 2_654_435_761
_REPEAT_STRIDE = (2**24 + 1) * _SEED_STRIDE
"""A trial's further seeds are those of trials whose numbers no study reaches."""


class WarmStart(BaseModel):
    """Holds what earlier studies pass on, but no score: none would be valid on new data."""

    model_config = ConfigDict(frozen=True)

    source: str
    winners: tuple[Params, ...]
    failures: tuple[Failure, ...]
    tries: int
    lineage: tuple[str, ...] = ()
    """The uids of the source and of every study before it."""


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: Literal[4] = 4
    spec: StudySpec
    space: Space
    trials: int
    """The most trials that the search may run."""
    grid: int = MAX_TRIALS
    """The trials that cover the whole grid, where the sampler is one."""
    task: TaggedTask = NO_SNAPSHOT
    datasets: dict[str, str] = {}
    """The hash of each dataset's bars when the study was made, since a name may be used again."""
    warm_start: WarmStart | None = None
    enqueued: tuple[Params, ...] = ()
    portfolio: tuple[Params, ...] = ()
    """Configurations that have done well on other tasks, to try after the defaults."""
    has_defaults: bool = False
    """Whether the agent or the file gives defaults, which the winner is compared with."""
    races: bool = False
    """If it is true, the finalists get seeds by the evidence, and not a fixed number each."""
    counts_finalists: bool = False
    """If it is true, the time that is left decides how many finalists there are."""
    outside_finalists: bool = False
    """Whether outside workers get reruns, which a program that asks and tells may not expect."""
    learns_epochs: bool = False
    """If it is true, `training.epochs` follows the longest trial that has run to its end."""
    span: float = 1.0
    """Trials are compared on epochs of so many reports or steps. It is 0 until that is known."""
    retrains: str | None = None
    """The study whose winner this one trains again, in place of a search."""
    warnings: tuple[str, ...] = ()

    def changed(self, **fields: Any) -> "Plan":
        """Returns a copy with these fields replaced, and nothing cached from the old ones."""
        return Plan(**{name: getattr(self, name) for name in Plan.model_fields} | fields)

    @cached_property
    def scoring(self) -> Scoring:
        return Scoring(self.spec.score, self.objectives, self.training.epochs, self.span)

    @property
    def sign(self) -> int:
        return self.scoring.sign

    @cached_property
    def objectives(self) -> Objectives:
        return self.spec.resolved_objectives

    @cached_property
    def training(self) -> Training:
        return Training(**self.spec.training.model_dump())

    def training_of(self, params: Params) -> Training:
        return self.training.of(params) if self.problem else self.training

    @property
    def kind(self) -> Kind:
        return self.spec.kind

    @property
    def problem(self) -> Problem | None:
        """Returns what a built-in agent learns, or None where the trainer is the user's own."""
        return self.task if isinstance(self.task, Problem) else None

    @cached_property
    def suite(self) -> list[str]:
        """Names the environments of a suite, in the written order."""
        return list(self.problem.members) if self.problem else []

    @cached_property
    def members(self) -> list["Plan"]:
        """Lists a plan for each environment of a suite, by which its runs are trained."""
        if not (self.problem and self.suite):
            return [self]
        plans = []
        for task, steps in zip(
            self.problem.members.values(), self.spec.task.own_steps, strict=True
        ):
            training = self.spec.training.model_copy(update={"steps": steps or self.training.steps})
            plans.append(
                self.changed(task=task, spec=self.spec.model_copy(update={"training": training}))
            )
        return plans

    @cached_property
    def member_costs(self) -> list[float]:
        """Compares what its members take to train, by counts unless a step is plainly slow."""
        return [
            each.default_operations / OPERATIONS_A_SECOND + each.problem.slow_seconds(each.training)
            if each.problem
            else 1.0
            for each in self.members
        ]

    def applicable(self, params: Params) -> Params:
        return self.problem.applicable(params, self.space) if self.problem else params

    def parts(self, seed: int, order: Sequence[int], seeds: int) -> list[Part]:
        """Lists the runs behind a score, or none if one is all that it takes."""
        names: Sequence[str | None] = self.suite or [None]
        found = [
            Part(env, repeat, (seed + repeat * _REPEAT_STRIDE) % _SEEDS, name=names[env])
            for repeat in range(seeds)
            for env in order
        ]
        return found if self.suite or seeds > 1 else []

    def rerun_seconds(self, trial: Run) -> float:
        """Estimates how long a finalist's rerun takes, which is on one seed."""
        return trial.full_seconds(self.training.epochs) / self.spec.training.seeds

    @cached_property
    def runner(self) -> Runner:
        return runner_of(self.task)

    @property
    def driven_by(self) -> str:
        search = self.spec.search
        own = getattr(self.kind.task, "driven_by", Runner.driven_by)
        return "caller" if OBJECT in search.sampler + search.pruner else own

    def cost(self, params: Params) -> Cost:
        agent = self.spec.agent_type
        assert agent and self.problem
        return agent.cost(agent.configure(params), self.training_of(params), self.problem.sizes())

    @cached_property
    def default_operations(self) -> float:
        return self.cost(self.space.configure()).operations()

    def relative_operations(self, params: Params) -> float:
        return self.cost(params).operations() / self.default_operations if self.problem else 1.0

    @property
    def finalist_runs(self) -> int:
        finalists, unasked = self.spec.finalists, not self.outside_finalists
        return 0 if unasked and self.driven_by == "workers" else finalists.count * finalists.seeds

    @property
    def further_runs(self) -> int:
        """Counts the reruns that measure the gain after the race, for a task without a test."""
        untested = self.has_defaults and self.finalist_runs and not self.spec.problem_type
        return 2 * max(2, self.spec.finalists.seeds) if untested and not self.retrains else 0

    @property
    def defaults_runs(self) -> int:
        """Counts the reruns that it takes to compare the winner with the defaults."""
        if not (self.has_defaults and self.finalist_runs):
            return 0
        raced = 1 if self.races and self.further_runs else self.spec.finalists.seeds
        return raced + self.further_runs

    @cached_property
    def defaults(self) -> Params | None:
        return self.space.configure() if self.has_defaults else None

    @cached_property
    def defaults_trial(self) -> int | None:
        return self.openings.index(self.defaults) if self.defaults else None

    def is_defaults(self, trial: Run) -> bool:
        return self.has_defaults and self.space.configure(trial.params) == self.defaults

    def fitted(self, params: Params) -> Params:
        """Fits another study's parameters to this space.

        Each value moves to the nearest that the space has, and new dimensions take their defaults.
        """
        if self.spec.task.declares_space:  # Each trial takes what fits, once it asks for it.
            return {name: packed(value) for name, value in params.items()}
        dimensions = {each.name: each for each in self.space.searched()}
        shared = {name: value for name, value in params.items() if name in dimensions}
        return self.space.configure({n: dimensions[n].nearest(v) for n, v in shared.items()})

    @cached_property
    def openings(self) -> list[Params]:
        """Lists the configurations that are tried before any is sampled."""
        winners = self.warm_start.winners if self.warm_start else ()
        listed = list(self.enqueued)
        if self.retrains:
            return listed + [self.space.configure()] * (self.defaults not in (None, *listed))
        if self.spec.task.declares_space:  # These may name what no trial has asked for yet.
            return [*listed, *winners]
        # Optuna's samplers begin as they do in Optuna, unless there are real defaults.
        middle: list[Params] = [{}] * (self.has_defaults or self.spec.search.sampler == "auto")
        for params in map(self.space.configure, (*winners, *middle, *self.portfolio)):
            listed += [params] * (params not in listed)
        return listed

    @property
    def known(self) -> list[Params]:
        """Lists the configurations that were thought good before the search began."""
        known = [*self.enqueued, *(self.warm_start.winners if self.warm_start else ())]
        if self.spec.task.declares_space:
            known = list(filter(None, map(self.space.admitted, known)))
        return [*known, *filter(None, [self.defaults])]

    @property
    def refits(self) -> int:
        return self.problem.refits if self.problem else 0

    @property
    def refit_runs(self) -> int:
        return self.refits * self.spec.finalists.seeds

    def trial_seed(self, number: int) -> int:
        """Returns the seed of a search trial.

        Trial n of this study has the seed of trial 0 of a study seeded with `trial_seed(n)`, which
        is how a trial is replayed.
        """
        return (self.spec.search.seed + number * _SEED_STRIDE) % _SEEDS

    def finalist_seed(self, number: int) -> int:
        """Returns the seed of a finalist's rerun.

        It is the seed that a trial before trial 0 would have, so no search trial has used it.
        """
        return self.trial_seed(-1 - number)

    @property
    def retraining_seed(self) -> int:
        """Returns the seed of a study that retrains the winner on seeds which this one lacks."""
        return self.trial_seed(_SEEDS * 3 // 4 + 1_000_003)

    def refit_seed(self, number: int) -> int:
        """Returns the seed of a refit, from a range that no search or finalist reaches."""
        return self.trial_seed(_SEEDS // 2 + number)
