"""Registers the Gymnasium task. Whatever needs torch is imported where it is used."""

import json
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, StrictBool, field_validator

from trials.common.contract import Message, Params, Training
from trials.common.errors import InputError, shown
from trials.common.fields import Name, Number, OneOrMany, Text, Whole, one_of, validated
from trials.common.objectives import Objectives
from trials.common.space import Space
from trials.common.task import Kind, Task, TaskSpec
from trials.gym.sources import hash_of
from trials.gym.spec import EnvironmentSpec, Recipe
from trials.rl.agents.registry import AGENTS, AgentType, Preset, Sizes
from trials.rl.nets.config import kernels_for
from trials.rl.problem import Problem
from trials.rl.work import Work

PORTFOLIOS = Path(__file__).with_name("portfolios.json")
"""`python -m benchmarks.portfolio --write` chooses these from recorded runs."""
DEFAULT_EPISODE_STEPS = 1_000
LONGEST_SEQUENCE = 64
GOALS_A_STEP = 4
_MOST_ENVIRONMENTS = 100
_USUAL_LONGEST_EPISODE = 500
_SLOW_STEP_SECONDS = 1e-3
# A checkpoint holds the replay, so this much is written after every epoch.
_USUAL_REPLAY_BYTES = 600e6

Stepping = Literal["auto", "serial", "parallel"]


def cut_warning(subject: str, limit: int) -> str:
    return (
        f"{subject} had not ended after {limit:,} steps. The environment registers "
        "no limit, so we cut them there, and any later reward was lost. Set "
        "task.max_episode_steps to the length that an episode may have."
    )


class _Settings(TaskSpec):
    kind: Literal["gym"] = "gym"
    env: Any
    kwargs: dict[str, JsonValue] = Field({}, description="Arguments for `gymnasium.make`.")
    max_episode_steps: Whole | None = Field(
        None, ge=1, le=10**9, description="By default the environment's limit, or else 1,000."
    )
    eval_episodes: Whole = Field(
        20, ge=1, le=100_000, description="The greedy episodes behind each score."
    )
    value_scale: Number | None = Field(
        None,
        gt=0,
        le=1e30,
        description="The unit of C51's support. By default it follows from the rewards.",
    )
    cwd: Text | None = Field(None, description="Where the module is, if not beside the file.")
    wrappers: Annotated[tuple[Text | dict[str, JsonValue], ...], OneOrMany] = Field(
        (), max_length=16, description="Gymnasium's own, innermost first."
    )
    action_mask: StrictBool = Field(True, description="False ignores the environment's mask.")
    stepping: Stepping = Field("auto", description="How the sub-environments are stepped.")


class EnvironmentEntry(_Settings):
    """Describes one environment. The last three keys are for those of a suite."""

    env: Text
    name: Name | None = None
    steps: Whole | None = Field(None, ge=1, le=10**12)
    references: tuple[Number, Number] | None = None
    """The returns that are scored as 0 and as 1."""

    @field_validator("references")
    @classmethod
    def _rising(cls, pair: tuple[float, float] | None) -> tuple[float, float] | None:
        if pair and pair[0] >= pair[1]:
            raise ValueError("Give a poor return and then a good one, as in [-200, -110]")
        return pair


_Suite = Annotated[
    tuple[Annotated[Text | dict[str, JsonValue], one_of(otherwise=Text, mapping=dict)], ...],
    Field(min_length=1, max_length=_MOST_ENVIRONMENTS),
]


class GymSpec(_Settings):
    """Names a Gymnasium environment: an id, or your own `module:Id-v0`. A list is a suite."""

    env: Annotated[Text | _Suite, one_of(otherwise=Text, listed=_Suite)] = Field(
        description="A registered id, or your own `module:Id-v0`. A list is a suite."
    )

    @property
    def entries(self) -> list[EnvironmentEntry]:
        """Gives each environment the task's settings, and over those its own."""
        shared = self.model_dump(exclude={"env"})
        if isinstance(self.env, str):
            return [EnvironmentEntry(env=self.env, **shared)]
        own = (each if isinstance(each, dict) else {"env": each} for each in self.env)
        return [
            validated(EnvironmentEntry, shared | e, f"task.env.{at}") for at, e in enumerate(own)
        ]

    @cached_property
    def own_steps(self) -> tuple[int | None, ...]:
        return tuple(each.steps for each in self.entries)

    def lengthened(self, times: float) -> dict[str, Any]:
        if not any(self.own_steps):
            return {}
        pairs: Any = zip(self.env, self.own_steps, strict=True)
        return {"env": [each | {"steps": round(n * times)} if n else each for each, n in pairs]}


class Question(Message):
    """Asks the probe about an environment. Its answer is a `GymProblem`."""

    recipe: Recipe
    module: Path | None = None
    folder: Path | None = None
    action_mask: bool = True
    stepping: Stepping = "auto"
    one_copy: bool = False
    needs_references: bool = False


class GymProblem(Problem):
    family = "gym"
    exploring_share = 0.2
    traits: ClassVar = {
        "goal": "an environment with goals and `compute_reward`",
        "continuous": "an environment with continuous actions",
    }
    metrics = ("return", "worst_return")
    session = "trials.gym.session:GymSession"
    final_test = "trials.gym.final_test:run_test"
    policy = "trials.gym.policy:GymPolicy"

    kind: str = "gym"
    spec: EnvironmentSpec
    eval_episodes: int = 20
    module: Path | None = None
    """The user's file or package that registers the environment."""
    sources: Path | None = None
    """In a worker, this is the study's copy of that code."""
    folder: Path | None = None
    """The environment runs here, if it is one that could open files."""
    step_seconds: float = 0.0
    step_waits: bool = False
    """Whether a step mostly waits, and so needs no core of its own."""
    stepping: Stepping = "serial"
    vector_arguments: dict[str, Any] | None = None
    """The arguments of the environment's vectorised form, if training is to use one."""
    vectorised_from: int = 2
    """With fewer sub-environments than this, single copies are faster than that form."""
    one_copy: bool = False
    """Whether instances may share something, such as a simulator, so only one is ever open."""
    draws_globally: bool = False
    """Whether the environment was seen to use Python's or NumPy's global generator."""
    our_limit: bool = False
    """Whether neither the environment nor the study gave `max_episode_steps`."""
    warnings: tuple[str, ...] = ()
    references: tuple[float, float] | None = None
    """In a suite, the returns that are scored as 0 and as 1."""
    copy_name: str = "environment.json"
    """The study's file that holds its copy of the user's code."""

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> Task:
        own = resolve_name("trials.gym.suite:Suite") if "environments" in fields else cls
        return own.model_validate(fields)

    def normalised(self, returns: Any) -> Any:
        low, high = self.references or (0, 1)
        return (returns - low) / (high - low)

    def own_seconds(self, training: Training) -> float:
        episode = min(self.spec.max_episode_steps, _USUAL_LONGEST_EPISODE)
        return self.step_seconds * (training.steps + training.epochs * self.eval_episodes * episode)

    def slow_seconds(self, training: Training) -> float:
        return self.own_seconds(training) * (self.step_seconds > _SLOW_STEP_SECONDS)

    def sizes(self) -> Sizes:
        spec, image = self.spec, self.spec.image
        kernels = kernels_for(image.shape) if image else []
        return Sizes(
            observation=spec.plain_inputs + (kernels[-1].outputs if kernels else 0),
            actions=spec.actions,
            state=spec.state_size,
            convolutions=sum(each.multiply_adds for each in kernels),
            pixels=image.pixels if image else 0,
            maps=sum(each.outputs for each in kernels),
            kernel_weights=sum(each.weights for each in kernels),
            sequence=min(spec.inputs, LONGEST_SEQUENCE),
            relabels=GOALS_A_STEP * bool(spec.goals),
        )

    def lacking_traits(self) -> set[str]:
        held = {"goal": self.spec.goals, "continuous": self.spec.continuous}
        return {trait for trait, has in held.items() if not has}

    def check_agent(self, agent: AgentType) -> None:
        if self.spec.vector and not agent.takes_vectors:
            able = " or ".join(name for name, each in AGENTS.items() if each.takes_vectors)
            what = "continuous" if self.spec.continuous else "several choices at once"
            other = ", or add DiscretizeAction to task.wrappers" * self.spec.continuous
            raise InputError(
                f"agent is {agent.name!r}, which picks one action from a list, but those of "
                f"{shown(self.spec.env)} are {what}. Set agent to {able}{other}."
            )

    def preset(self, agent: AgentType) -> Preset | None:
        wanted = {"continuous": self.spec.continuous, "images": bool(self.spec.image)}
        found = [agent.presets[name] for name in wanted if wanted[name] and name in agent.presets]
        if not found:
            return None
        changes = {name: dict(fields) for name, fields in found[-1].changes.items()}
        if len(found) > 1:  # Continuous actions decide only what they change from the usual.
            usual = agent.presets["gym"].changes
            changes |= {n: f for n, f in found[0].changes.items() if f != usual.get(n)}
        if replay := changes.get("buffer_size"):
            most = int(_USUAL_REPLAY_BYTES / (8 * self.spec.state_size))
            replay |= {key: min(value, most) for key, value in replay.items()}
            replay["low"] = min(replay["low"], most // 2)
        return Preset(found[-1].training, changes)

    def portfolio(self, agent: AgentType) -> list[Params]:
        return json.loads(PORTFOLIOS.read_text()).get(agent.name, [])

    def check(self, space: Space, objectives: Objectives, *, in_request: bool) -> list[str]:
        return list(self.warnings)

    def inputs(self, folder: Path, *, test: bool) -> dict[str, Path]:
        if self.code_hash:
            return {"sources": folder / self.copy_name}
        return {"module": self.module} if self.module else {}

    def damaged_inputs(self, folder: Path) -> list[Path]:
        path = self.inputs(folder, test=True).get("sources")
        if path is None or (path.is_file() and hash_of(path.read_bytes()) == self.code_hash):
            return []
        return [path]

    def manifest_fields(self, params: Params, folder: Path, *, tested: bool) -> dict[str, Any]:
        return {"gym": self.spec}

    def repeatable(self, written: dict[str, Any], folder: Path) -> dict[str, Any]:
        own = self.folder or (self.module and self.module.parent)
        return written | {"cwd": str(own)} if own else written

    def on_worker(self, work: Work) -> Self:
        """Finds the module where the worker has it, which on a cluster is elsewhere."""
        return self.model_copy(
            update=work.inputs if self.code_hash else {"module": work.inputs.get("module")}
        )


_TITLE = "A Gymnasium environment"
kinds = [Kind("gym", GymSpec, GymProblem, "trials.gym.snapshot:take_snapshot", _TITLE)]
