"""Describes the two pieces of work that a worker can be given."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Self

from trials.common.contract import Epoch, Message, Params, ScoreRule, Training
from trials.common.objectives import Objectives
from trials.common.task import TaggedTask
from trials.rl.agents.registry import AGENTS, AgentConfig


class Work(Message):
    task: TaggedTask
    inputs: dict[str, Path] = {}  # noqa: RUF012
    """These are the task's `inputs`, at the places where this worker can read them."""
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
        self.task.warm_up()


class Assignment(Work):
    """Asks for one attempt at training one configuration."""

    training: Training = Training()
    score: ScoreRule = "best"
    device: str = "cpu"
    number: int = 0
    """No other run of the study has it."""
    source: int = 0
    """It is the number of the search trial whose parameters these are."""
    attempt: int = 1
    last_epoch: int = 0
    span: float = 1.0
    """Reports are averaged into epochs of this length to begin with. It is 0 if not yet known."""
    recorded: tuple[Epoch, ...] = ()
    """These are the epochs that a user's trainer may go on from."""
    omitted: tuple[str, ...] = ()
    """These dimensions are switches of a command, and are off."""
    objectives: Objectives = Objectives()
    inactive: Params = {}  # noqa: RUF012
    """These are the defaults of the dimensions that do not apply to this configuration."""
    counts_from_zero: bool = False
    """It is true once the study's trainer has been seen to number its epochs so."""
    refit: int | None = None
    """It says which of the task's refits this is, if it is one."""

    def warm_up(self) -> None:
        super().warm_up()
        if self.task.uses_agent and (loader := AGENTS[self.agent].warm_up):
            resolve_name(loader)(self.config, self.training, self.device)


class Seeds(Message):
    """Names the checkpoints of one configuration, one for each seed."""

    params: Params
    checkpoints: tuple[Path, ...]


class FinalTest(Work):
    """Asks for the final test, which runs once, on what the search never saw."""

    width: int
    checkpoints: tuple[Path, ...]
    """There is one for each of the winner's seeds."""
    chosen: int
    """This is the index of the study's policy among them."""
    refits: tuple[int, ...] = ()
    """If the task has refits, these say which one each checkpoint is of."""
    compared: tuple[Seeds, ...] = ()
    """These are the reruns of the winner and then of the defaults, if the test compares them."""

    def of(self, seeds: Seeds) -> Self:
        """Returns the test as it would be of these seeds, without refits."""
        return self.model_copy(update={**dict(seeds), "refits": (), "chosen": 0})
