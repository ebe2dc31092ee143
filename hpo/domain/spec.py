"""The study file, key by key."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, JsonValue, field_validator, model_validator

from hpo.domain.limits import MAX_DIMENSIONS, MAX_EPOCHS
from trials.bars.hints import Hints
from trials.contract import Training
from trials.errors import InputError
from trials.fields import Duration, Name, Number, OneOrMany, Section, Text, Whole
from trials.spaces import training_for

DEFAULT_TRIALS = 40
DEFAULT_SPLIT = (0.6, 0.2, 0.2)
_EXTERNAL_EPOCH_SECONDS = 300
_TRAINING = Training()

Direction = Literal["maximize", "minimize"]
Command = Annotated[
    tuple[Text, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value),
]


class MarketSpec(Section, Hints):
    """Trade one instrument, given as a file of bars or as a dataset's name."""

    kind: Literal["market"] = "market"
    data: Text | None = None
    dataset: Name | None = None
    features: Annotated[tuple[Text, ...], Field(max_length=500), OneOrMany] = ()
    fee_bps: Number = Field(0.5, ge=0, le=1_000)
    spread_bps: Number = Field(1.0, ge=0, le=1_000)
    split: tuple[Number, ...] = DEFAULT_SPLIT
    adjusted: bool = False
    tick_size: Number | None = Field(None, ge=0)
    bars_per_year: Number | None = Field(None, gt=0, le=1e12)
    min_trades: Whole = Field(10, ge=0)
    risk_charge: Number = Field(1.8, ge=0, le=1_000)

    @property
    def hints(self) -> Hints:
        return Hints(**self.model_dump(include=set(Hints.model_fields)))

    @field_validator("split")
    @classmethod
    def _three_shares(cls, split: tuple[float, ...]) -> tuple[float, ...]:
        if len(split) != 3 or min(split) <= 0 or abs(sum(split) - 1) > 1e-6:
            raise ValueError("Give three positive shares that add up to 1, such as [0.6, 0.2, 0.2]")
        return split

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.data is None) == (self.dataset is None):
            raise InputError(
                "task needs exactly one of task.data (a file of bars) and task.dataset (a name, "
                "such as nasdaq)."
            )
        return self


class GymSpec(Section):
    """A Gymnasium environment with discrete actions: an id, or `module:Id-v0` for your own."""

    kind: Literal["gym"] = "gym"
    env: Text
    kwargs: dict[str, JsonValue] = {}  # noqa: RUF012
    max_episode_steps: Whole | None = Field(None, ge=1, le=10**9)
    eval_episodes: Whole = Field(20, ge=1, le=100_000)
    value_scale: Number | None = Field(None, gt=0, le=1e30)
    cwd: Text | None = Field(None, description="Where the module is, if not beside the file.")


class CommandSpec(Section):
    """Run the user's own trainer: a command from a local file, or one that the operator names."""

    kind: Literal["command"] = "command"
    command: Command | None = None
    cwd: Text | None = Field(None, description="Where `command` starts, if not beside the file.")
    trainer: Text | None = None
    direction: Direction = "maximize"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.command is None) == (self.trainer is None):
            raise InputError(
                "task needs exactly one of task.command (such as [python, train.py]) and "
                "task.trainer (a name from the operator's file)."
            )
        if self.cwd is not None and self.command is None:
            raise InputError("task.cwd goes with task.command; a trainer has its own. Remove it.")
        return self


class ExternalSpec(Section):
    """Outside workers ask for trials, report on them and tell their scores."""

    kind: Literal["external"] = "external"
    direction: Direction = "maximize"


class BudgetSpec(Section):
    trials: Whole | None = Field(None, ge=1)
    time: Duration | None = None
    trial_time: Duration | None = None
    epoch_time: Duration = 3_600


class TrainingSpec(Section):
    steps: Whole = Field(_TRAINING.steps, ge=1, le=10**12)
    epochs: Whole = Field(_TRAINING.epochs, ge=1, le=MAX_EPOCHS)
    envs: Whole = Field(_TRAINING.envs, ge=1, le=65_536)
    steps_per_update: Whole = Field(_TRAINING.steps_per_update, ge=1, le=10**9)
    width: Whole = Field(_TRAINING.width, ge=1, le=10**9)
    target_update: Literal["soft", "hard"] = "soft"
    precision: Literal["auto", "fp32", "bf16"] = "auto"


class ResourcesSpec(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    trials_per_gpu: int | Literal["auto"] = "auto"

    @field_validator("trials_per_gpu", mode="before")
    @classmethod
    def _count_or_auto(cls, value: Any) -> Any:
        if value != "auto" and (type(value) is not int or value < 1):
            raise ValueError("Use auto, or a whole number of at least 1")
        return value


class SearchSpec(Section):
    sampler: Literal["auto", "tpe", "random", "gp"] = "auto"
    pruner: Literal["auto", "asha", "median", "none"] = "auto"
    seed: Whole = Field(0, ge=0, lt=2**32)


class FinalistsSpec(Section):
    count: Whole = Field(3, ge=0, le=100)
    seeds: Whole = Field(3, ge=1, le=100)


class StudySpec(Section):
    """A study file. Only `name` and `task` are required."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "name": "nasdaq-daily",
                    "task": {"kind": "market", "dataset": "nasdaq"},
                    "space": {"value_head": {"choices": ["scalar", "qr"]}, "gamma": 0.97},
                    "budget": {"trials": 40, "time": "10m"},
                }
            ]
        }
    )

    name: Name
    task: Annotated[MarketSpec | GymSpec | CommandSpec | ExternalSpec, Field(discriminator="kind")]
    agent: Literal["rainbow", "ppo", "impala", "none"] = "rainbow"
    space: dict[str, Any] = Field({}, max_length=MAX_DIMENSIONS)
    budget: BudgetSpec = BudgetSpec()
    training: TrainingSpec = TrainingSpec()
    resources: ResourcesSpec = ResourcesSpec()
    search: SearchSpec = SearchSpec()
    score: Literal["best", "last"] = "best"
    finalists: FinalistsSpec = FinalistsSpec()
    warm_start: Name | None = None

    @field_validator("task", mode="before")
    @classmethod
    def _kind_in_any_case(cls, task: Any) -> Any:
        if isinstance(task, dict) and "kind" in task:
            return {**task, "kind": str(task["kind"]).strip().lower()[:100]}
        return task

    @model_validator(mode="before")
    @classmethod
    def _short_lease(cls, data: Any) -> Any:
        """An outside worker's lease is `epoch_time`, and nothing else would notice its death."""
        task, budget = (
            data.get(key) if isinstance(data, dict) else None for key in ("task", "budget")
        )
        external = isinstance(task, dict) and str(task.get("kind")).strip().lower() == "external"
        if (
            external
            and isinstance(budget := budget or {}, dict)
            and budget.get("epoch_time") is None
        ):
            return {**data, "budget": {**budget, "epoch_time": _EXTERNAL_EPOCH_SECONDS}}
        return data

    @model_validator(mode="before")
    @classmethod
    def _suitable_training(cls, data: Any) -> Any:
        """Each agent has defaults of its own for each kind of task."""
        if not isinstance(data, dict) or not isinstance(task := data.get("task"), dict):
            return data
        if not isinstance(given := data.get("training") or {}, dict):
            return data
        agent, kind = data.get("agent") or "rainbow", task.get("kind")
        usual = training_for(*(str(each).strip().lower() for each in (agent, kind))).model_dump()
        kept = {key: value for key, value in given.items() if value is not None or key not in usual}
        return {**data, "training": usual | kept}

    @property
    def built_in(self) -> bool:
        """Whether one of our own agents trains its trials."""
        return self.task.kind in ("market", "gym")

    @model_validator(mode="after")
    def _trainable(self) -> Self:
        if not self.built_in:
            return self
        if self.agent == "none":
            raise InputError(
                f"agent is 'none', but a {self.task.kind} task needs one. Set agent to rainbow, "
                "ppo or impala."
            )
        training = self.training
        least = training.epochs * max(training.envs, training.steps_per_update)
        if training.steps < least:
            raise InputError(
                f"training.steps is {training.steps}, too few for {training.epochs} epochs with "
                f"{training.envs} environments and {training.steps_per_update} steps an update. "
                f"Use at least {least}."
            )
        return self
