"""Lets an environment behave as Gymnasium expects, even if it was written for the old `gym`."""

import inspect
import random
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from trials.common.errors import InputError, shown
from trials.gym.spec import MASK

_ADDED_BY_MAKE = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Modernised(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Accepts a `reset` with no seed or no info, a `step` with four values, and array rewards."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        taken = inspect.signature(env.reset).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
        self._keywords = [name for name in ("seed", "options") if takes_any or name in taken]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            gymnasium.Env.reset(self.unwrapped, seed=seed)  # Many forget to call it.
            _seed_own_generators(self.unwrapped, seed)
            if "seed" not in self._keywords and callable(own := getattr(self.env, "seed", None)):
                own(seed)
        given = {"seed": seed, "options": options}
        answer = self.env.reset(**{name: given[name] for name in self._keywords})
        modern = isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], dict)
        observation, info = answer if modern else (answer, {})
        return observation, _with_mask(info, observation)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        answer: Any = self.env.step(np.int64(action) if type(action) is int else action)
        count = len(answer) if isinstance(answer, tuple | list) else 0
        if count == 5:
            observation, reward, terminated, truncated, info = answer
        elif count == 4:
            observation, reward, done, info = answer
            truncated = bool(done and info and info.get("TimeLimit.truncated"))
            terminated = done and not truncated
        else:
            raise InputError(
                f"its `step` returned {shown(answer)}. Return (observation, reward, terminated, "
                "truncated, info)."
            )
        reward = reward if type(reward) is float else as_number(reward)
        return observation, reward, bool(terminated), bool(truncated), _with_mask(info, observation)


def _with_mask(info: dict[str, Any] | None, observation: Any) -> dict[str, Any]:
    """Copies an observation's mask to `info`, where no wrapper will flatten or stack it."""
    if isinstance(observation, dict) and MASK in observation:
        return {MASK: observation[MASK], **(info or {})}
    return info or {}


def _seed_own_generators(env: gymnasium.Env[Any, Any], seed: int) -> None:
    """Reseeds those that it made for itself, or else every copy would play the same episode."""
    own = (each for name, each in vars(env).items() if name != "_np_random")
    for place, each in enumerate(g for g in own if isinstance(g, _GENERATORS)):
        if isinstance(each, np.random.Generator):
            bits: Any = each.bit_generator
            bits.state = type(bits)([seed, place + 1]).state
        elif isinstance(each, np.random.RandomState):
            each.seed([seed, place + 1])
        else:
            each.seed(f"{seed} {place}")


def as_number(reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, int | float) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise InputError(f"it gave a reward of {shown(reward)}. Return one number.") from None


def modernised(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Puts `Modernised` beneath the wrappers that `gymnasium.make` adds, which need the new API."""
    if not isinstance(env, _ADDED_BY_MAKE):
        return Modernised(env)
    env.env = modernised(env.env)
    return env
