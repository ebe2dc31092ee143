"""Defines the spec of an environment, which a plan and an exported policy can store."""

import math
from typing import Any, Literal

from trials.common.contract import Message

MASK = "action_mask"
MaskSource = Literal["info", "method", "observation"]


class Part(Message):
    """Describes a piece of an observation: numbers, or with `counts` integers to make one-hot."""

    path: tuple[str | int, ...]
    size: int
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    shape: tuple[int, ...] | None = None
    """It tells one observation from a batch of one. Formats before 4 lack it."""


class Picture(Message):
    """Describes a piece of an observation that is an image, or a stack of them."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    rows_axis: int
    """The columns' axis comes next, and all the others hold channels."""
    low: float | tuple[float, ...] = 0.0
    gain: float | tuple[float, ...] = 1.0
    """A pixel's byte is its distance from `low`, times this. Each channel may have its own."""

    @property
    def sides(self) -> tuple[int, int]:
        return self.shape[self.rows_axis], self.shape[self.rows_axis + 1]


class Image(Message):
    """Describes an observation's pictures, laid over one another as the channels of one image."""

    pictures: tuple[Picture, ...]
    brightest: float = 255.0
    """The byte that becomes an input of 1: the largest that was seen in random play."""
    mean_input: float = 0.5

    @property
    def pixels(self) -> int:
        return sum(math.prod(each.shape) for each in self.pictures)

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = self.pictures[0].sides
        return height, width, self.pixels // (height * width)

    @property
    def words(self) -> int:
        """Counts the numbers of a state that hold the image, at four bytes to each."""
        return -(-self.pixels // 4)


class ActionVector(Message):
    """Describes an action that is an array: of choices if it has `counts`, or else of amounts."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    counts: tuple[int, ...] = ()
    widest: float = 1e6
    """An amount whose range is this wide has no bounds to scale it by. Format 3 had this value."""


class Wrapping(Message):
    name: str
    arguments: dict[str, Any] = {}  # noqa: RUF012


class Recipe(Message):
    """Holds all that makes an environment."""

    env: str
    arguments: dict[str, Any]
    max_episode_steps: int | None
    wrappers: tuple[Wrapping, ...] = ()


class EnvironmentSpec(Recipe):
    """Holds all that turns an environment's observations into inputs, and outputs into actions.

    The inputs are the image's pixels, then the scaled `parts`, and then the mask.
    """

    max_episode_steps: int
    actions: int
    first_action: int
    parts: tuple[Part, ...]
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    largest_reward: float
    """The largest absolute reward seen in random play, before any learning."""
    value_scale: float | None = None
    goals: bool = False
    image: Image | None = None
    vector: ActionVector | None = None
    mask: MaskSource | None = None

    @property
    def continuous(self) -> bool:
        return bool(self.vector and not self.vector.counts)

    @property
    def branches(self) -> tuple[int, ...]:
        return self.vector.counts if self.vector else ()

    @property
    def mask_counts(self) -> tuple[int, ...]:
        """Counts the values of each choice that a mask covers."""
        return self.branches or (self.actions,)

    @property
    def plain_inputs(self) -> int:
        """Counts the inputs that are not pixels."""
        return len(self.centre) + (self.actions if self.mask else 0)

    @property
    def inputs(self) -> int:
        return self.plain_inputs + (self.image.pixels if self.image else 0)

    @property
    def state_size(self) -> int:
        return self.plain_inputs + (self.image.words if self.image else 0)
