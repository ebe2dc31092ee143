"""Lists the agents. Their records load no torch, so a controller can read them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import BaseModel

from trials.agents.cost import Cost, Sizes
from trials.contract import Params, Training
from trials.registry import Registry
from trials.spaces import Dimension, Space


class AgentConfig(BaseModel, frozen=True):
    """Gives types to an agent's parameters. A field's default applies while it is inactive."""

    gamma: float

    @property
    def hindsight_steps(self) -> int:
        """Returns how many steps the task should keep for relabelling."""
        return 0


class Preset(NamedTuple):
    """Holds an agent's defaults for one family of tasks."""

    training: Training = Training()
    changes: Mapping[str, dict[str, Any]] = {}
    """These replace fields of the dimensions that they name."""


class Ceiling(NamedTuple):
    """Says that all of a dimension's values from `value` up train alike, and why."""

    value: float
    reason: str


@dataclass(frozen=True)
class AgentType:
    name: str
    dimensions: tuple[Dimension | str, ...]
    """A string holds the place of a task's dimension, since a seed's draws follow this order."""
    config: type[AgentConfig]
    cost: Callable[[Any, Training, Sizes], Cost]
    agent: str
    """This `module:Class` is an `Agent`, made from the config, training, environments and seed."""
    network: str
    """This `module:Class` is a `Network`, made from the config, task shape, width and device."""
    presets: Mapping[str, Preset] = field(default_factory=dict)
    check_space: Callable[[Space], None] = lambda space: None
    """It raises `InputError` for ranges that cannot go together."""
    costly_choices: Callable[[Space, Iterable[str]], list[Params]] = lambda space, written: [{}]
    """Given the names that a study file sets, it lists choices that may need the most memory."""
    ceilings: Callable[[Training], Mapping[str, Ceiling]] = lambda training: {}
    metrics: tuple[str, ...] = ()
    """Every configuration reports these, beside `loss` and `grad_norm`."""
    takes_vectors: bool = False
    """It is true if an action may be several choices at once, or continuous."""
    warm_up: str | None = None
    """This `module:function` of the config, training and device loads what such a trial needs."""

    def configure(self, params: Params) -> AgentConfig:
        return self.config.model_validate(params)

    def space(self, preset: Preset, task_dimensions: Iterable[Dimension]) -> Space:
        added = {each.name: each for each in task_dimensions}
        placed = [added.pop(d, None) if isinstance(d, str) else d for d in self.dimensions]
        space = Space(dimensions=(*filter(None, placed), *added.values()))
        return space.changed(**preset.changes)


AGENTS = Registry[AgentType](
    "agents", "trials.agents.rainbow.record", "trials.agents.on_policy.record"
)
