"""What a trial is given and what it reports. Loads no torch, so a controller can import it."""

import signal
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

Value: TypeAlias = bool | int | float | str
Params: TypeAlias = dict[str, Value]
ScoreRule: TypeAlias = Literal["best", "last"]
AgentName: TypeAlias = Literal["rainbow", "ppo", "impala"]

EAGER = "HPO_EAGER"
"""Set in a worker's environment, it turns the capture of steps off."""
TABLES_SUFFIX = ".tables"
"""Of the files that workers derive from large bars and share. They can always be made again."""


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
        """Steps of every environment in a whole trial."""
        return -(-self.steps // self.envs)


class FeatureScale(Message):
    name: str
    mean: float
    deviation: float


class MarketTerms(Message):
    """All that turns bars into observations, fills and a score. Fitted on training bars only."""

    fee_bps: float
    spread_bps: float
    tick_size: float
    bars_per_year: float
    bar_seconds: float
    return_deviation: float
    adjusted: bool = False
    features: tuple[FeatureScale, ...] = ()


class MarketTask(Message):
    kind: Literal["market"] = "market"
    bars: Path
    terms: MarketTerms
    validation_start: int
    test_start: int
    min_trades: int = 10
    risk_charge: float = 0.0


class Part(Message):
    """A piece of an observation: numbers, or with `counts` whole numbers that become one-hot."""

    path: tuple[str | int, ...]
    size: int
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()


class GymTerms(Message):
    """All that turns an environment's observations into inputs, and outputs into its actions."""

    env: str
    arguments: dict[str, Any]
    max_episode_steps: int
    actions: int
    first_action: int
    parts: tuple[Part, ...]
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    largest_reward: float
    """In random play, before any learning."""
    value_scale: float | None = None
    goals: bool = False


class GymTask(Message):
    kind: Literal["gym"] = "gym"
    terms: GymTerms
    eval_episodes: int = 20
    module: Path | None = None
    """The user's file or package that registers the environment."""


class CommandTask(Message):
    kind: Literal["command"] = "command"
    command: tuple[str, ...]
    cwd: Path


class Assignment(Message):
    """One attempt at training one configuration."""

    task: Annotated[MarketTask | GymTask | CommandTask, Field(discriminator="kind")]
    agent: AgentName = "rainbow"
    params: Params
    seed: int
    training: Training = Training()
    score: ScoreRule = "best"
    device: str = "cpu"
    number: int = 0
    attempt: int = 1
    last_epoch: int = 0
    folder: Path | None = None
    """Where checkpoints go. Without it, nothing is written."""


class Health(Message):
    """What a built-in agent adds to its reports, for diagnosis and for the deflated Sharpe."""

    trades: int | None = None
    value_ratio: float | None = None
    """Largest |Q|, as a multiple of the largest return that the rewards seen could add up to."""
    edge_mass: float | None = None
    """Mean share of a C51 target that lies on the two ends of the support."""
    input_dependence: float | None = None
    """Deviation of Q across observations, relative to its size."""
    bars: int | None = None
    skew: float | None = None
    kurtosis: float | None = None


class Epoch(Message):
    epoch: int
    score: float
    loss: float | None = None
    grad_norm: float | None = None
    active: bool = True
    """False for a policy that traded too little to be ranked among those that trade."""
    health: Health | None = None


class Report(Message):
    epoch: Epoch
    checkpoint: str | None = None
    """Opaque to the controller: given back to `trials.run`, it resumes after this epoch."""
    seconds: float = 0.0
    """Spent on this epoch. Like the rest below, it is never part of what a seed repeats."""
    steps: int | None = None
    updates: int | None = None
    observation_size: int | None = None
    device: str | None = None


class Stopped(Exception):  # noqa: N818
    """Raised inside a trial whose caller asked it to stop in the middle of an epoch."""


class TrainerError(Exception):
    """A process that trains ended badly. `status` is negative for a signal."""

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


class FinalTest(Message):
    """The one look at a market's test segment, or at episodes that search never saw."""

    task: Annotated[MarketTask | GymTask, Field(discriminator="kind")]
    """A market's bars include the test segment, unlike those that a trial is given."""
    agent: AgentName = "rainbow"
    params: Params
    width: int
    checkpoints: tuple[Path, ...]
    """One for each of the winner's seeds."""
    chosen: int
    """The index of the study's policy among them."""
    search_bars: Path | None = None
    """The bars that trials were given, whose tables may be at hand."""
    seed: int
