"""Describes the two pieces of work that a worker can be given."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Self

from pydantic import SerializeAsAny

from trials.common.contract import Epoch, Message, Params, ScoreRule, Training
from trials.common.objectives import Objectives
from trials.common.task import TAGGED
from trials.rl.agents.registry import AGENTS, AgentConfig
from trials.rl.problem import Problem


class Work(Message):
    problem: Annotated[SerializeAsAny[Problem] | None, TAGGED] = None
    inputs: dict[str, Path] = {}  # noqa: RUF012
    """The task's `inputs`, at the places where this worker can read them."""
    agent: str = "rainbow"
    params: Params
    seed: int
    folder: Path | None = None
    """Checkpoints, or the test's files, go here. Without it, nothing is written."""
    cores: int = 1
    """The work may keep this many cores busy. Its results must not depend on the number."""

    @property
    def config(self) -> AgentConfig:
        return AGENTS[self.agent].configure(self.params)

    def warm_up(self) -> None:
        """Loads libraries, before the work's time starts to count."""
        for name in ("trials.rl.training", self.problem.session) if self.problem else ():
            resolve_name(name)


class Assignment(Work):
    """Asks for one attempt at training one configuration."""

    study: str = ""
    training: Training = Training()
    score: ScoreRule = "best"
    device: str = "cpu"
    number: int = 0
    """No other run of the study has it."""
    source: int = 0
    attempt: int = 1
    last_epoch: int = 0
    span: float = 1.0
    """Reports are averaged into epochs of this length to begin with. It is 0 if not yet known."""
    recorded: tuple[Epoch, ...] = ()
    """The epochs that a user's trainer may go on from."""
    omitted: tuple[str, ...] = ()
    """The dimensions that are switches of a command, and are off."""
    objectives: Objectives = Objectives()
    inactive: Params = {}  # noqa: RUF012
    """The defaults of the dimensions that do not apply to this configuration."""
    user_attrs: dict[str, Any] = {}  # noqa: RUF012
    counts_from_zero: bool = False
    """Whether the study's trainer has been seen to number its epochs so."""
    scores_whole: bool = False
    """Whether no epoch may be scored on a sample, since the curve itself is what is wanted."""
    refit: int | None = None
    """Which of the task's refits this is, if it is one."""

    def warm_up(self) -> None:
        super().warm_up()
        if self.problem and (loader := AGENTS[self.agent].warm_up):
            resolve_name(loader)(self.config, self.training, self.device)


class Seeds(Message):
    """Names the checkpoints of one configuration, one for each seed."""

    params: Params
    checkpoints: tuple[Path, ...]


class FinalTest(Work):
    """Asks for the final test, which runs once, on what the search never saw."""

    width: int
    checkpoints: tuple[Path, ...]
    """There is one for each of the winner's seeds, and within that for each member of a suite."""
    chosen: int
    """The index of the study's policy among them."""
    refits: tuple[int, ...] = ()
    """If the task has refits, these say which one each checkpoint is of."""
    compared: tuple[Seeds, ...] = ()
    """The reruns of the winner and then of the defaults, if the test compares them."""

    def run(self, stopping: Callable[[], bool]) -> dict[str, Any]:
        assert self.problem is not None
        resolve_name("trials.rl.runtime:tune_process")()
        return resolve_name(self.problem.final_test)(self.problem, self, stopping)

    def of(self, seeds: Seeds) -> Self:
        """Returns the test as it would be of these seeds, without refits."""
        width = seeds.params.get("width", self.width)
        return self.model_copy(update={**dict(seeds), "width": width, "refits": (), "chosen": 0})
