"""Defines a trial's settings and reports. It loads no torch, so a controller can import it."""

import signal
from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

Value: TypeAlias = bool | int | float | str
Params: TypeAlias = dict[str, Value]
ScoreRule: TypeAlias = Literal["best", "last", "tail", "mean"]
Metrics: TypeAlias = dict[str, int | float]

MAX_EPOCHS = 1_000
EAGER = "HPO_EAGER"
"""Setting this variable in a worker's environment turns the capture of steps off."""
TEST_ROWS = "rows.parquet"
"""A final test may leave this file in its folder, with a row for each step that it scored."""
TABLES_SUFFIX = ".tables"
"""Marks the files that workers derive from large bars and share. They can be made again."""


class Message(BaseModel):
    # Non-finite numbers are evidence, so they must survive the trip from a worker.
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Training(Message):
    steps: int = 24_000
    epochs: int = 8
    envs: int = 16
    steps_per_update: int = 8
    width: int = 128
    target_update: Literal["soft", "hard"] = "soft"
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @property
    def rounds(self) -> int:
        """Returns how many steps each environment takes in a whole trial."""
        return -(-self.steps // self.envs)

    def of(self, params: Params) -> "Training":
        """Returns a built-in agent's training, where a study may search two of its settings."""
        searched = params.keys() & {"steps_per_update", "width"}
        return self.model_copy(update={name: params[name] for name in searched})


class Epoch(Message):
    epoch: int
    score: float
    loss: float | None = None
    grad_norm: float | None = None
    active: bool = True
    """False for a policy that did too little to be ranked among the others."""
    metrics: Metrics = {}
    """Each further figure has a name. `hpo.analysis.diagnosis` explains those that it reads."""
    step: int | None = None
    """An Optuna objective's own step, by which Optuna's pruners go."""
    violation: float = 0.0
    """How far the metrics are outside the study's constraints."""

    @property
    def admissible(self) -> float:
        """Ranks before the score: 1 within the constraints, less outside, and 0 if not active."""
        return self.active / (1 + self.violation)

    @property
    def place(self) -> int:
        """Returns its step as Optuna sees it."""
        return self.epoch if self.step is None else self.step


class Report(Message):
    epoch: Epoch
    checkpoint: str | None = None
    """Opaque to the controller. Given it back, a runner resumes after this epoch."""
    last: bool = False
    """Whether the trainer has saved everything, so the trial can end at once."""
    final: bool = False
    """Whether this is the score that a function returned, and not a further epoch."""
    advisory: bool = False
    """Whether the trainer itself ends the trial, if it is advised to."""
    resumable: bool = True
    """False where the trainer is known not to go on from `last_epoch`."""
    span: float = 1.0
    """The epoch is the mean of so many of the trainer's reports, or of so many steps."""
    earlier: tuple[Epoch, ...] | None = None
    """Where the span has changed, these replace all the epochs before this one."""
    revised: tuple[Epoch, ...] = ()
    """Earlier epochs that were scored on a sample of the validation, and now on all of it."""
    partial: bool = False
    """Whether the span is still open, so the report only shows that training goes on."""
    seconds: float = 0.0
    """The time that this epoch took. No seed reproduces this, or the fields below."""
    steps: int | None = None
    updates: int | None = None
    observation_size: int | None = None
    device: str | None = None


class Stopped(Exception):  # noqa: N818
    """Ends a trial whose caller asked it to stop in the middle of an epoch."""


class TrainerError(Exception):
    """Reports that a training process ended badly.

    `status` is negative for a signal, and `tail` is the end of the process's output.
    """

    def __init__(self, message: str, status: int | None = None, tail: str = "") -> None:
        super().__init__(message)
        self.status, self.tail = status, tail

    @classmethod
    def of_exit(cls, who: str, status: int, tail: str) -> "TrainerError":
        if status >= 0:
            how = f"exited with status {status}"
        else:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        last = tail.strip().splitlines()[-1:]
        return cls(
            f"{who} {how}" + "".join(f"; its last line: {x[-300:]}" for x in last), status, tail
        )
