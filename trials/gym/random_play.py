"""Plays an environment at random, within its mask, and notes how it behaves."""

import copy
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from trials.common.errors import InputError
from trials.gym.spec import MASK
from trials.gym.sub_envs import Step, SubEnv, seed_global_generators, time_limit

# Random play ends once it has had any one of these: so many steps, and so many seconds.
_ENOUGH = ((50, 10), (3, 25))
_EPISODE_SECONDS = 8


@dataclass
class Played:
    observations: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    timed_out: bool = False
    saw_mask: bool = False
    draws_globally: bool = False
    step_seconds: float = 0.0
    step_waits: bool = False

    @property
    def largest_reward(self) -> float:
        return max(map(abs, self.rewards), default=0.0)


def _global_state() -> tuple[Any, ...]:
    legacy: Any = np.random.get_state()
    return random.getstate(), legacy[1].tobytes(), legacy[2]


def _random_action(space: spaces.Space[Any], latest: Step, counts: Sequence[int]) -> Any:
    if latest.mask is None:
        return space.sample()
    runs = np.split(latest.mask, np.cumsum(counts[:-1], dtype=int))
    chosen = np.array([space.np_random.choice(np.flatnonzero(run)) for run in runs])
    action = (chosen.reshape(space.shape or ()) + getattr(space, "start", 0)).astype(space.dtype)
    return int(action) if isinstance(space, spaces.Discrete) else action


def episode_length(played_in: SubEnv, counts: Sequence[int], *, stuck: bool) -> int | None:
    """Plays one episode, of one action if `stuck`. It returns None unless that ends by itself."""
    space, latest = played_in.env.action_space, played_in.reset(0)
    space.seed(0)
    action, deadline = None, time.perf_counter() + _EPISODE_SECONDS
    while not latest.ended and time.perf_counter() < deadline:
        if not (stuck and action is not None and latest.mask is None):
            action = _random_action(space, latest, counts)
        latest = played_in.step(action)
    ended = latest.ended and not latest.timed_out
    return time_limit(played_in.env)._elapsed_steps if ended else None


def play_at_random(played_in: SubEnv, steps: int, counts: Sequence[int]) -> Played:
    """Plays for `steps` steps, or fewer if they are slow."""
    space, played = played_in.env.action_space, Played()
    space.seed(0)
    seed_global_generators(0)
    untouched, latest = _global_state(), played_in.reset(0)
    played.observations.append(copy.deepcopy(latest.observation))
    started, worked, stepping = time.perf_counter(), time.process_time(), 0.0
    for done in range(steps):
        if any(done >= n and time.perf_counter() > started + seconds for n, seconds in _ENOUGH):
            break
        action, before = _random_action(space, latest, counts), time.perf_counter()
        latest = played_in.step(action)
        stepping += time.perf_counter() - before
        if not math.isfinite(latest.reward):
            raise InputError(f"it gave a reward of {latest.reward}. Make every reward finite.")
        played.rewards.append(latest.reward)
        played.observations.append(copy.deepcopy(latest.observation))
        played.saw_mask |= MASK in latest.info
        if latest.ended:
            played.timed_out |= latest.timed_out
            latest = played_in.reset(None)
            played.observations.append(copy.deepcopy(latest.observation))
    played.step_seconds = stepping / len(played.rewards)
    played.step_waits = time.process_time() - worked < stepping / 4
    played.draws_globally = _global_state() != untouched
    return played
