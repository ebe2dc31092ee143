"""Defines a problem: what a built-in agent learns, how that is tested, and what is exported."""

import math
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from trials.common.contract import Epoch, Params, Training
from trials.common.space import Dimension, Space
from trials.common.task import KINDS, Task
from trials.rl.agents.registry import AgentType, Preset, Sizes
from trials.rl.export.folder import MANIFEST, ExportedPolicy, Manifest, damaged


class Problem(Task):
    """Names the parts that need torch as `module:name`, so that a controller never loads them."""

    family: ClassVar[str]
    """The name of the agents' presets that suit it."""
    exploring_share: ClassVar[float] = 0.5
    """Unless a study says otherwise, epsilon falls over this share of a trial's updates."""
    dimensions: ClassVar[tuple[Dimension, ...]] = ()
    rare_dimensions: ClassVar[tuple[Dimension, ...]] = ()
    """Dimensions that need a trait which its usual task lacks."""
    traits: ClassVar[Mapping[str, str]] = {}
    """For each trait that a dimension may need, a description of a task that has it."""
    metrics: ClassVar[tuple[str, ...]] = ()
    """What its session reports, for objectives and constraints to name."""
    session: ClassVar[str]
    """Makes a run's `Session` from the problem, the `Assignment` and the device."""
    final_test: ClassVar[str]
    """From the problem, the `FinalTest` and `stopping`, returns `test` and perhaps `curves`.

    Where the test names seeds to compare, it may add `compared`: the scores of the `winner` and of
    the `defaults`, the standard `error` that the data gives their difference, and `where` that was.
    """
    policy: ClassVar[str]
    """Makes an `ExportedPolicy` from its folder and its `Manifest`."""
    orders_module: ClassVar[str | None] = None
    """A program that gives the orders of a schedule's champions."""

    @classmethod
    def usual_preset(cls, agent: AgentType) -> Preset:
        return agent.presets.get(cls.family, Preset())

    @classmethod
    def space(cls, agent: AgentType, preset: Preset | None = None, *, rare: bool = False) -> Space:
        dimensions = cls.dimensions + cls.rare_dimensions * rare
        return agent.space(preset or cls.usual_preset(agent), dimensions).on(*cls.traits)

    def sizes(self) -> Sizes:
        raise NotImplementedError

    def manifest_fields(self, params: Params, folder: Path, *, tested: bool) -> dict[str, Any]:
        """Returns what an exported policy needs. One of the keys must be the kind's name."""
        raise NotImplementedError

    @property
    def members(self) -> Mapping[str, "Problem"]:
        """Names the problems of a suite, in the written order. It is empty for any other."""
        return {}

    def applicable(self, params: Params, space: Space) -> Params:
        """Leaves out the parameters that have an effect only on other members of its suite."""
        own = space.on(*self.traits.keys() - self.lacking_traits()).by_name
        return {k: v for k, v in params.items() if k in own or k not in space.by_name}

    def check_agent(self, agent: AgentType) -> None:
        """Raises `InputError` if the agent cannot learn it."""

    def preset(self, agent: AgentType) -> Preset | None:
        """Returns defaults that suit its data better than those of its family, if there are any."""
        return None

    def portfolio(self, agent: AgentType) -> list[Params]:
        """Lists changes from the defaults that have done well on other tasks of its kind."""
        return []

    def lacking_traits(self) -> set[str]:
        return set()

    def idle_dimensions(self) -> dict[str, str]:
        """Names the dimensions that have no effect on it, each with the reason."""
        return {}

    def useful_steps(self, usual: int) -> float:
        """Returns the most steps that a long budget should buy, given the `usual` number."""
        return math.inf

    def own_seconds(self, training: Training) -> float:
        """Estimates the time that its environments add to a run."""
        return 0.0

    def slow_seconds(self, training: Training) -> float:
        """Is `own_seconds` where a step is too slow to be the noise of a timing, or else 0."""
        return 0.0

    def test_seconds(self) -> float:
        return 6.0

    @property
    def refits(self) -> int:
        """Counts the times that the winner is trained afresh for the test, on each of its seeds."""
        return 0

    @property
    def pools_seeds(self) -> bool:
        """Says whether the policy is the winner's seeds together, each with its final weights."""
        return False

    def inactivity(self, epochs: list[Epoch]) -> str:
        """Says why none of these epochs was active."""
        return "its policy did too little to be ranked"


def problem_types() -> dict[str, type[Problem]]:
    return {name: kind.task for name, kind in KINDS.items() if issubclass(kind.task, Problem)}


def kind_of(folder: Path, manifest: Manifest) -> str:
    named = [name for name in problem_types() if manifest.section(name) is not None]
    if len(named) != 1:
        raise damaged(folder / MANIFEST, f"it needs exactly one of {' and '.join(problem_types())}")
    return named[0]


def open_policy(folder: Path, manifest: Manifest) -> ExportedPolicy:
    return resolve_name(problem_types()[kind_of(folder, manifest)].policy)(folder, manifest)
