"""Describes the study file, key by key."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    PlainSerializer,
    SerializeAsAny,
    WrapValidator,
    field_validator,
    model_validator,
)

from hpo.schemas.limits import MAX_DIMENSIONS
from trials.common.contract import MAX_EPOCHS, ScoreRule, Training
from trials.common.errors import InputError, shown, suggestion
from trials.common.fields import (
    Direction,
    Duration,
    Name,
    Number,
    OneOrMany,
    Section,
    Text,
    Whole,
    one_of,
    validated,
)
from trials.common.objectives import LONGEST_METRIC, Bounds, Objectives
from trials.common.task import KINDS, Kind, TaskSpec
from trials.rl.agents.registry import AGENTS, AgentType
from trials.rl.problem import Problem, problem_types

DEFAULT_TRIALS = 40
DEFAULT_AGENT, NO_AGENT = "rainbow", "none"
_TRAINING = Training()
_MOST_OBJECTIVES, _MOST_CONSTRAINTS = 10, 50
_Metric = Annotated[Text, Field(min_length=1, max_length=LONGEST_METRIC)]


OBJECT = "python:"
"""Comes before the name of the class of a sampler or a pruner that was given in Python."""
_OR_OBJECT = (
    WrapValidator(lambda v, named: v if str(v).startswith(OBJECT) else named(v)),
    PlainSerializer(str),
)


class BudgetSpec(Section):
    trials: Whole | None = Field(
        None, ge=1, description="The most trials. With no time either, it is 40."
    )
    time: Duration | None = Field(
        None, description="The most running time, finalists and refits included."
    )
    trial_time: Duration | None = Field(None, description="A longer trial is pruned as `too_slow`.")
    epoch_time: Duration = Field(
        3_600,
        description="A run that is silent for longer has hung. For outside workers, the lease.",
    )


class TrainingSpec(Section):
    steps: Whole = Field(
        _TRAINING.steps,
        ge=1,
        le=10**12,
        description="Environment steps in a trial. If it is not given, a long budget raises it.",
    )
    epochs: Whole = Field(
        _TRAINING.epochs, ge=1, le=MAX_EPOCHS, description="How many times a trial is scored."
    )
    envs: Whole = Field(
        _TRAINING.envs, ge=1, le=65_536, description="Environments that are stepped together."
    )
    steps_per_update: Whole = Field(
        _TRAINING.steps_per_update,
        ge=1,
        le=10**9,
        description="Rainbow's environment steps for each update.",
    )
    width: Whole = Field(
        _TRAINING.width, ge=1, le=10**9, description="The width of the encoder's two layers."
    )
    target_update: Literal["soft", "hard"] = Field(
        "soft", description="How Rainbow's target network follows."
    )
    precision: Literal["auto", "fp32", "bf16"] = Field(
        "auto", description="The floating-point format of training."
    )
    seeds: Whole = Field(1, ge=1, le=100, description="The runs behind each trial's score.")


class ResourcesSpec(Section):
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where trials run. `auto` uses both GPUs and cores."
    )
    trials_per_gpu: int | Literal["auto"] = Field(
        "auto", description="The most trials that share a GPU."
    )

    @field_validator("trials_per_gpu", mode="before")
    @classmethod
    def _count_or_auto(cls, value: Any) -> Any:
        if value != "auto" and (type(value) is not int or value < 1):
            raise ValueError("Use auto, or a whole number of at least 1")
        return value


class SearchSpec(Section):
    sampler: Annotated[
        Literal["auto", "tpe", "random", "gp", "cmaes", "grid", "qmc", "nsgaii"], *_OR_OBJECT
    ] = Field("auto", description="What chooses each configuration: ours, or one of Optuna's.")
    pruner: Annotated[Literal["auto", "asha", "median", "hyperband", "none"], *_OR_OBJECT] = Field(
        "auto", description="What stops weak trials: ours, or one of Optuna's."
    )
    seed: Whole = Field(0, ge=0, lt=2**32, description="It seeds the sampler and every run.")
    enqueue: tuple[dict[str, Any], ...] = Field(
        (), max_length=1_000, description="Configurations to try first."
    )
    only: Annotated[tuple[Text, ...], OneOrMany] | None = Field(
        None,
        min_length=1,
        max_length=MAX_DIMENSIONS,
        description="The dimensions to search. The rest keep their defaults.",
    )


class OptunaSource(Section):
    optuna: Text = Field(description="A SQLite file, as in sqlite:///old.db.")
    study: Text


class FinalistsSpec(Section):
    count: Whole = Field(
        3, ge=0, le=100, description="The best trials to train again. 0 skips that, and the test."
    )
    seeds: Whole = Field(
        3,
        ge=1,
        le=100,
        description="Fresh seeds for each. If it is not given, close rivals get more.",
    )


_NAME_OR_OPTUNA = one_of(otherwise=Name | None, mapping=OptunaSource)


def _word(value: Any) -> str:
    return str(value).strip().lower()[:100]


class StudySpec(Section):
    """Describes a study file. Only `name` and `task` are required."""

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

    name: Name = Field(description="Letters, digits and `. _ + -`.")
    task: SerializeAsAny[TaskSpec] = Field(description="What to train on, or with.")
    agent: str = Field(
        DEFAULT_AGENT, description="`rainbow`, `ppo`, `impala`, or `none` to search only `space`."
    )
    space: dict[str, Any] = Field(
        {}, max_length=MAX_DIMENSIONS, description="Changes to the agent's dimensions, or your own."
    )
    budget: BudgetSpec = BudgetSpec()
    training: TrainingSpec = TrainingSpec()
    resources: ResourcesSpec = ResourcesSpec()
    search: SearchSpec = SearchSpec()
    score: ScoreRule = Field(
        "best",
        description="The epochs behind a trial's score. For your own trainer, `tail` by default.",
    )
    objectives: dict[_Metric, Direction] = Field(
        {},
        max_length=_MOST_OBJECTIVES,
        description="Metrics, each with its direction. By default, the score.",
    )
    constraints: dict[_Metric, Bounds] = Field(
        {},
        max_length=_MOST_CONSTRAINTS,
        description="Metrics, each with a `low` or a `high` bound.",
    )
    finalists: FinalistsSpec = FinalistsSpec()
    warm_start: Annotated[Name | OptunaSource | None, _NAME_OR_OPTUNA] = Field(
        None, description="A study, of ours or of stock Optuna, whose winners to try first."
    )
    priority: Number = Field(
        1, ge=0.001, le=1_000, description="Its weight in its owner's share of the workers."
    )
    collaborators: Annotated[tuple[Name, ...], OneOrMany] = Field(
        (), max_length=1_000, description="The tokens that may work on it, beside its owner's."
    )

    @field_validator("task", mode="before")
    @classmethod
    def _of_its_kind(cls, task: Any) -> Any:
        if not isinstance(task, dict):
            return task
        if "kind" not in task:
            raise InputError("task.kind is missing. Add it, as in `kind: market`.")
        if (kind := _word(task["kind"])) not in KINDS:
            raise InputError(f"task.kind is {shown(kind)}. {suggestion(kind, KINDS)}")
        return validated(KINDS[kind].spec, {**task, "kind": kind}, "task")

    @field_validator("agent", mode="before")
    @classmethod
    def _known_agent(cls, agent: Any) -> str:
        if (name := _word(agent)) not in (known := [*AGENTS, NO_AGENT]):
            raise InputError(f"agent is {shown(agent)}. {suggestion(name, known)}")
        return name

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_its_kind(cls, data: Any) -> Any:
        task = data.get("task") if isinstance(data, dict) else None
        if not isinstance(task, dict) or not (kind := KINDS.get(_word(task.get("kind")))):
            return data
        problem = problem_types().get(kind.name)
        agent = AGENTS.get(_word(data.get("agent") or DEFAULT_AGENT))
        training = problem.usual_preset(agent).training if problem and agent else _TRAINING
        for section, usual in (("training", training.model_dump()), ("budget", kind.budget)):
            if usual and isinstance(given := data.get(section) or {}, dict):
                kept = {k: v for k, v in given.items() if v is not None or k not in usual}
                data = {**data, section: {**usual, **kept}}
        score = "best" if problem else "tail"  # Only our agents are sure to save their best epoch.
        return data if data.get("score") is not None else {**data, "score": score}

    @property
    def kind(self) -> Kind:
        return KINDS[self.task.kind]

    @property
    def problem_type(self) -> type[Problem] | None:
        """Returns the class of what a built-in agent learns, or None for a user's own trainer."""
        return problem_types().get(self.task.kind)

    @property
    def agent_type(self) -> AgentType | None:
        return AGENTS.get(self.agent)

    @property
    def resolved_objectives(self) -> Objectives:
        usual = {"score": getattr(self.task, "direction", "maximize")}
        return Objectives(directions=self.objectives or usual, constraints=self.constraints)

    @property
    def lacks_space(self) -> bool:
        return not (self.space or self.agent_type)

    @model_validator(mode="after")
    def _one_direction(self) -> Self:
        name, way = next(iter(self.resolved_objectives.directions.items()))
        if getattr(self.task, "direction", None) == "minimize" != way and name == "score":
            raise InputError(
                "task.direction is 'minimize', but objectives.score is 'maximize'. Remove one."
            )
        return self

    @model_validator(mode="after")
    def _trainable(self) -> Self:
        if not self.problem_type:
            return self
        if self.agent_type is None:
            raise InputError(
                f"agent is 'none', but a {self.task.kind} task needs one. Set agent to one of "
                f"{', '.join(AGENTS)}."
            )
        training = self.training
        least = training.epochs * max(training.envs, training.steps_per_update)
        own = {f"task.env.{at}.steps": steps for at, steps in enumerate(self.task.own_steps)}
        for key, steps in ({"training.steps": training.steps} | own).items():
            if steps and steps < least:
                raise InputError(
                    f"{key} is {steps}, too few for {training.epochs} epochs with {training.envs} "
                    f"environments and {training.steps_per_update} steps an update. Use at least "
                    f"{least}."
                )
        return self
