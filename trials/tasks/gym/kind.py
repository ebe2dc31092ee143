"""Registers the Gymnasium task. Whatever needs torch is imported where it is used."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue

from trials.agents.cost import Sizes
from trials.contract import Params, Training
from trials.fields import Number, Text, Whole
from trials.tasks.agent_task import AgentTask
from trials.tasks.gym.sources import hash_of
from trials.tasks.gym.terms import GymTerms
from trials.tasks.kind import Kind, Pinned, TaskSpec
from trials.tasks.origin import Origin
from trials.tasks.work import Work

_USUAL_LONGEST_EPISODE = 500


class GymSpec(TaskSpec):
    """Names a Gymnasium environment with discrete actions: an id, or your own `module:Id-v0`."""

    kind: Literal["gym"] = "gym"
    env: Text
    kwargs: dict[str, JsonValue] = {}  # noqa: RUF012
    max_episode_steps: Whole | None = Field(None, ge=1, le=10**9)
    eval_episodes: Whole = Field(20, ge=1, le=100_000)
    value_scale: Number | None = Field(None, gt=0, le=1e30)
    cwd: Text | None = Field(None, description="Where the module is, if not beside the file.")

    def pin(self, origin: Origin) -> Pinned:
        from trials.tasks.gym.pinning import pin_environment

        return pin_environment(self, origin)


class GymTask(AgentTask):
    metrics = ("return", "worst_return")
    session = "trials.tasks.gym.session:GymSession"
    final_test = "trials.tasks.gym.final_test:run_test"
    policy = "trials.tasks.gym.policy:GymPolicy"

    kind: str = "gym"
    terms: GymTerms
    eval_episodes: int = 20
    module: Path | None = None
    """This is the user's file or package that registers the environment."""
    sources: Path | None = None
    """In a worker, this is the study's copy of that code. The first release kept none."""
    step_seconds: float = 0.0

    def own_seconds(self, training: Training) -> float:
        episode = min(self.terms.max_episode_steps, _USUAL_LONGEST_EPISODE)
        return self.step_seconds * (training.steps + training.epochs * self.eval_episodes * episode)

    def sizes(self) -> Sizes:
        return Sizes(len(self.terms.centre), self.terms.actions, len(self.terms.centre))

    def lacking_traits(self) -> set[str]:
        return set() if self.terms.goals else {"goal"}

    def inputs(self, folder: Path, *, test: bool) -> dict[str, Path]:
        if self.code_hash:
            return {"sources": folder / "environment.json"}
        return {"module": self.module} if self.module else {}

    def damaged_inputs(self, folder: Path) -> list[Path]:
        path = self.inputs(folder, test=True).get("sources")
        if path is None or (path.is_file() and hash_of(path.read_bytes()) == self.code_hash):
            return []
        return [path]

    def manifest_fields(self, params: Params, folder: Path, *, tested: bool) -> dict[str, Any]:
        return {"gym": self.terms}

    def repeatable(self, written: dict[str, Any], folder: Path) -> dict[str, Any]:
        return written | {"cwd": str(self.module.parent)} if self.module else written

    def on_worker(self, work: Work) -> Self:
        """Finds the module where the worker has it, which on a cluster is elsewhere."""
        return self.model_copy(
            update=work.inputs if self.code_hash else {"module": work.inputs.get("module")}
        )


_TRAITS = {"goal": "an environment with goals and `compute_reward`"}

kinds = [Kind("gym", GymSpec, GymTask, "gym", traits=_TRAITS, title="A Gymnasium environment")]
