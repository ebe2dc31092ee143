"""Defines a suite: several Gymnasium environments, on each of which a configuration is trained."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trials.common.contract import Params, Training
from trials.common.errors import InputError
from trials.common.objectives import SCORE, Objectives
from trials.common.space import Space
from trials.gym.problem import GymProblem
from trials.rl.agents.registry import AgentType, Preset, Sizes
from trials.rl.problem import Problem


class Suite(Problem):
    """Answers for all of its environments. A run is only ever given one of them."""

    family, exploring_share = GymProblem.family, GymProblem.exploring_share
    traits, metrics = GymProblem.traits, GymProblem.metrics
    session, final_test = GymProblem.session, "trials.gym.final_test:run_suite_test"

    kind: str = "gym"
    environments: dict[str, GymProblem]

    @property
    def members(self) -> Mapping[str, GymProblem]:
        return self.environments

    @property
    def _largest(self) -> GymProblem:
        return max(self.members.values(), key=lambda each: each.spec.inputs)

    def sizes(self) -> Sizes:
        return self._largest.sizes()

    def own_seconds(self, training: Training) -> float:
        return statistics.fmean(each.own_seconds(training) for each in self.members.values())

    def test_seconds(self) -> float:
        return sum(each.test_seconds() for each in self.members.values())

    def lacking_traits(self) -> set[str]:
        return set.intersection(*(each.lacking_traits() for each in self.members.values()))

    def check_agent(self, agent: AgentType) -> None:
        for each in self.members.values():
            each.check_agent(agent)

    def preset(self, agent: AgentType) -> Preset | None:
        """Keeps the usual defaults for a mixed suite, unless an image's replay has to fit."""
        alike = all(each.preset(agent) for each in self.members.values())
        return self._largest.preset(agent) if alike or self._largest.spec.image else None

    def portfolio(self, agent: AgentType) -> list[Params]:
        return self._largest.portfolio(agent)

    def check(self, space: Space, objectives: Objectives, *, in_request: bool) -> list[str]:
        if objectives.names != [SCORE]:
            raise InputError(
                f"objectives or constraints name {objectives.names[-1]!r}, but a suite is judged "
                "by its joined score alone. Remove them, or tune on one environment."
            )
        return [f"{name}: {said}" for name, each in self.members.items() for said in each.warnings]

    def inputs(self, folder: Path, *, test: bool) -> dict[str, Path]:
        return {
            f"{at}.{name}": path
            for at, each in enumerate(self.members.values())
            for name, path in each.inputs(folder, test=test).items()
        }

    def damaged_inputs(self, folder: Path) -> list[Path]:
        return [path for each in self.members.values() for path in each.damaged_inputs(folder)]

    def repeatable(self, written: dict[str, Any], folder: Path) -> dict[str, Any]:
        entries = (each if isinstance(each, dict) else {"env": each} for each in written["env"])
        pairs = zip(self.members.values(), entries, strict=True)
        own = (m.repeatable(e, folder) | {"references": list(m.references or ())} for m, e in pairs)
        return written | {"env": list(own)}
