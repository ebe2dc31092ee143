"""Defines the interface between agents and tasks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

from torch import Generator, Tensor

from trials.common.contract import Metrics
from trials.rl.problem import Problem

Policy: TypeAlias = Callable[[Tensor], Tensor]
"""A policy maps observations, shaped [B, size], to actions, shaped [B] or [B, parts]."""

SAMPLE = "sample"
IDLE = -1.0
"""As `Outcome.continues`, it marks a step that was spent on a reset, and is no transition."""


@dataclass(frozen=True)
class TaskShape:
    observation_size: int
    actions: int
    sequence_length: int
    """The observation starts with this many entries that attention treats as a sequence."""
    value_scale: float
    input_lasso: float = 0.0
    """The strength of a group lasso, which fades out inputs that carry no steady signal."""
    averaging_share: float = 0.0
    """The scored weights are averaged over about this share of the trial's updates."""
    exploring_share: float = Problem.exploring_share
    """Epsilon falls over this share of the trial's updates."""
    return_spread: float = 0.0
    """A first guess at the standard deviation of the return, or 0 if there is none."""
    image: tuple[int, int, int] | None = None
    """The observation starts with the pixels of an image of this height, width and depth."""
    masked: bool = False
    """Observations and states end with a number for each action, which is 0 if it is forbidden."""
    branches: tuple[int, ...] = ()
    """An action is one choice among each of these counts, whose sum is `actions`."""
    continuous: bool = False
    """An action is `actions` numbers, whose useful range is -1 to 1."""
    idles: bool = False
    """Some steps are `IDLE`."""


class Outcome(NamedTuple):
    """Holds the result of one step of every environment.

    Each field is [envs], except `next_state`, which is [envs, state size] and never a reset state.
    """

    next_state: Tensor
    reward: Tensor
    terminated: Tensor
    """1 where nothing follows, so the value of `next_state` is 0."""
    continues: Tensor
    """0 where the episode ended, by termination or by truncation, and may be `IDLE`."""


class Transitions(NamedTuple):
    state: Tensor
    action: Tensor
    outcome: Outcome


class Environments(Protocol):
    """Steps many environments as one tensor.

    A state is what replay stores to rebuild an observation.
    """

    shape: TaskShape
    state: Tensor
    relabels_in_place: bool
    """Whether `relabel` keeps the states that it is given."""

    def begin_epoch(self, seed: int) -> None:
        """Derives all that a checkpoint leaves out."""

    def observe(self, states: Tensor) -> Tensor: ...

    def advance(self, actions: Tensor, *, last: bool) -> None:
        """Does the part of a step that needs the host, if any. `last` is true as an epoch ends."""

    def step(self, actions: Tensor) -> Outcome:
        """Finishes the step: moves `state` on in place, and resets the environments that end."""

    def relabel(self, recorded: Transitions, generator: Generator) -> Transitions:
        """Returns as many other transitions as `recorded` has, which hindsight shows to be true."""

    def tensors(self) -> dict[str, Tensor]:
        """Returns the tensors that a checkpoint must hold. They are restored in place."""


@dataclass(frozen=True)
class Validation:
    score: float
    active: bool = True
    metrics: Metrics = field(default_factory=dict)


class Session(Protocol):
    """Holds what one trial needs of its task: environments to train in, and a way to score."""

    envs: Environments
    probes: Tensor
    """Varied observations, on which a network's outputs are examined for diagnosis."""

    def play(self, policy: Policy, stopping: Callable[[], bool]) -> dict[str, Tensor]:
        """Runs the policy on the validation data, and leaves its record on the device."""

    def judge(self, played: dict[str, Tensor]) -> Validation:
        """Scores the record that `play` returned, once it is on the host."""

    def close(self) -> None: ...


@runtime_checkable
class Sampling(Protocol):
    """Is a session that can play a part of its validation, where all of it would take long."""

    def play_sample(self, policy: Policy, stopping: Callable[[], bool]) -> dict[str, Tensor]:
        """Is like `play`. Where it leaves anything out, its record has the key `SAMPLE`."""

    def complete(
        self, policy: Policy, sampled: Metrics, stopping: Callable[[], bool]
    ) -> Validation:
        """Plays what a sample with these metrics left out, and judges the two together."""
