"""Describes an environment in terms that a plan and an exported policy can store."""

from typing import Any

from trials.contract import Message


class Part(Message):
    """Describes a piece of an observation: numbers, or with `counts` integers to make one-hot."""

    path: tuple[str | int, ...]
    size: int
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()


class GymTerms(Message):
    """Holds all that turns an environment's observations into inputs, and outputs into actions."""

    env: str
    arguments: dict[str, Any]
    max_episode_steps: int
    actions: int
    first_action: int
    parts: tuple[Part, ...]
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    largest_reward: float
    """It is the largest absolute reward seen in random play, before any learning."""
    value_scale: float | None = None
    goals: bool = False
