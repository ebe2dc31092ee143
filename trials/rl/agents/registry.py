"""Lists the agents and their costs. Their records load no torch, so a controller can read them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel

from trials.common.contract import Params, Training
from trials.common.plugins import Registry
from trials.common.space import COUNT, Dimension, Space, ranged
from trials.rl.nets.config import TOKEN_WIDTH, EncoderConfig

# The many small tensor operations of any update, as the multiply-adds that take as long.
OVERHEAD = 12e6
# Multiply-adds that fit in the time of moving one number through memory.
MEMORY_PASS = 12
ATTENTION = 60_000
PROBES = 64
"""Each epoch values this many fixed observations, for the diagnosis."""
_MARGIN, _UNCOUNTED = 1.35, 4


class Sizes(NamedTuple):
    """Gives the sizes of a task. A state is what replay stores of an observation."""

    observation: int
    actions: int
    state: int
    table_bytes: int = 0
    convolutions: int = 0
    """The multiply-adds that turn an image into the features counted in `observation`."""
    pixels: int = 0
    maps: int = 0
    """How many numbers all the convolutions put out for one image."""
    kernel_weights: int = 0
    sequence: int = 0
    """Attention reads this many of an observation's entries."""
    scored: int = PROBES
    """At most this many observations are scored in one batch."""
    walk_bytes: int = 0
    """The routes through the training and validation data."""
    relabels: int = 0
    """Hindsight keeps this many transitions for each real one."""

    def encoding(self, config: EncoderConfig, width: int, *, traced: bool = False) -> int:
        """Counts the numbers that one observation holds on its way through an encoder.

        If it is `traced`, they are kept for a backward pass, and have gradients.
        """
        numbers = 2 * (self.pixels + self.observation) + self.maps + 4 * width
        if config.encoder == "attention":
            numbers += self.sequence * (5 * TOKEN_WIDTH + 3 * self.sequence)
        return 2 * numbers + 6 * width * (config.norm_type != "none") if traced else numbers


class Cost(Protocol):
    def operations(self) -> float:
        """Counts a whole trial's multiply-adds, roughly. Only ratios between trials matter."""

    def tensor_bytes(self) -> float:
        """Gives a lower estimate, so that only what certainly cannot fit is refused."""


def gpu_bytes(cost: Cost, sizes: Sizes) -> float:
    """Gives an upper estimate of a trial's tensors on a GPU, by which trials are packed.

    A cost may count their peak as `peak_numbers()`. Each captured step keeps its own memory, so the
    peaks of the steps add up.
    """
    counted = getattr(cost, "peak_numbers", None)
    own = 4 * counted() if counted else _UNCOUNTED * cost.tensor_bytes()
    probes = 4 * PROBES * (sizes.pixels + sizes.observation)
    return _MARGIN * (own + probes + sizes.walk_bytes) + sizes.table_bytes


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
    """Replacements for fields of the dimensions that they name."""


class Ceiling(NamedTuple):
    """Says that all of a dimension's values from `value` up train alike, and why."""

    value: float
    reason: str


def width_dimension(training: Training) -> Dimension:
    bounds = min(32, training.width), max(256, training.width)
    return ranged("width", bounds, training.width, COUNT, "Width of the encoder", log=True)


@dataclass(frozen=True)
class AgentType:
    name: str
    dimensions: tuple[Dimension | str, ...]
    """A string holds the place of a task's dimension, since a seed's draws follow this order."""
    config: type[AgentConfig]
    cost: Callable[[Any, Training, Sizes], Cost]
    agent: str
    """An `Agent` as `module:Class`, made from the config, training, environments and seed."""
    network: str
    """A `Network` as `module:Class`, made from the config, task shape, width and device."""
    presets: Mapping[str, Preset] = field(default_factory=dict)
    check_space: Callable[[Space], None] = lambda space: None
    """Raises `InputError` for ranges that cannot go together."""
    costly_choices: Callable[[Space, Iterable[str]], list[Params]] = lambda space, written: [{}]
    """Given the names that a study file sets, it lists choices that may need the most memory."""
    ceilings: Callable[[Training], Mapping[str, Ceiling]] = lambda training: {}
    metrics: tuple[str, ...] = ()
    """Every configuration reports these, beside `loss` and `grad_norm`."""
    takes_vectors: bool = False
    """Whether an action may be several choices at once, or continuous."""
    optional: Callable[[Training, float], tuple[Dimension, ...]] = lambda training, exploring: (
        width_dimension(training),
    )
    """Given a study's training and its `exploring_share`, what it searches only if it says so."""
    warm_up: str | None = None
    """A `module:function` of the config, training and device that loads what a trial needs."""

    def configure(self, params: Params) -> AgentConfig:
        return self.config.model_validate(params)

    def space(self, preset: Preset, task_dimensions: Iterable[Dimension]) -> Space:
        added = {each.name: each for each in task_dimensions}
        placed = [added.pop(d, None) if isinstance(d, str) else d for d in self.dimensions]
        space = Space(dimensions=(*filter(None, placed), *added.values()))
        return space.changed(**preset.changes)


AGENTS = Registry[AgentType](
    "agents", "trials.rl.agents.rainbow.record", "trials.rl.agents.on_policy.record"
)
