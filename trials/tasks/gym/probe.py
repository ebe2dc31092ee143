"""Finds out what an environment is like, by random play: `python -m trials.tasks.gym.probe`.

It has a process of its own, since the user's code may hang, print or crash.
"""

import copy
import json
import os
import sys
import time
import warnings
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from trials.errors import InputError, shown
from trials.tasks.gym.making import Env, load_module
from trials.tasks.gym.observations import flatten
from trials.tasks.gym.terms import GymTerms, Part

DEFAULT_EPISODE_STEPS = 1_000
_MOST_INPUTS = _MOST_ACTIONS = 20_000
_STEPS, _LEAST_STEPS, _SECONDS = 2_000, 50, 10
_WIDEST_BOUNDS = 1e4
_GOAL_KEYS = {"observation", "achieved_goal", "desired_goal"}


def _parts(
    space: spaces.Space[Any], path: tuple[str | int, ...] = ()
) -> Iterator[tuple[Part, Any]]:
    """Yields each part of an observation space with the half-width of its bounds.

    The half-width is infinite for an unbounded part, and None for a one-hot one.
    """
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, each in inner:
            yield from _parts(each, (*path, key))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        starts = np.ravel(space.start).tolist()
        yield Part(path=path, size=sum(counts), counts=counts, starts=starts), None
    elif isinstance(space, spaces.MultiBinary):
        yield Part(path=path, size=int(np.prod(space.shape))), 0.5
    elif isinstance(space, spaces.Box) and len(space.shape) < 3:
        half = (space.high.astype(float) - space.low.astype(float)).ravel() / 2
        yield Part(path=path, size=half.size), half
    else:
        what = f"an image, Box{space.shape}" if isinstance(space, spaces.Box) else shown(space)
        raise InputError(
            f"its observation{''.join(f'[{key!r}]' for key in path)} is {what}, which the agents "
            "cannot take. Use a vector Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or "
            "Tuple of those."
        )


def _actions(space: spaces.Space[Any]) -> spaces.Discrete[Any]:
    if not isinstance(space, spaces.Discrete) or not 1 < space.n <= _MOST_ACTIONS:
        raise InputError(
            f"its action space is {shown(space)}, and the agents need Discrete, with 2 to "
            f"{_MOST_ACTIONS:,} actions. Choose another, or wrap it in DiscretizeAction."
        )
    return space


def _random_play(env: Env) -> tuple[list[Any], float]:
    env.action_space.seed(0)
    seen, largest, deadline = (
        [copy.deepcopy(env.reset(seed=0)[0])],
        0.0,
        time.monotonic() + _SECONDS,
    )
    while len(seen) < _STEPS and (len(seen) < _LEAST_STEPS or time.monotonic() < deadline):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append(copy.deepcopy(observation))
        if not np.isfinite(float(reward)):
            raise InputError(f"it gave a reward of {reward}. Make every reward finite.")
        largest = max(largest, abs(float(reward)))
        if terminated or truncated:
            seen.append(copy.deepcopy(env.reset()[0]))
    return seen, largest


def _scaling(parts: list[tuple[Part, Any]], seen: list[Any]) -> tuple[list[float], list[float]]:
    """Returns the centre and scale of each input, from the observations `seen` in random play.

    Skilled play ranges wider than random play, so the scale lies between that and the bounds.
    """
    centres, scales = [], []
    for part, half in parts:
        values = flatten([part], seen).astype(float)
        if not np.isfinite(values).all():
            raise InputError("it gave an observation that is not finite. Clip or replace it.")
        centre, scale = np.zeros(part.size), np.ones(part.size)
        if not part.counts:
            centre, deviation = values.mean(0), values.std(0)
            bound = np.where((half > 0) & (half < _WIDEST_BOUNDS * deviation), half, deviation)
            unseen = np.where((half > 0) & (half < _WIDEST_BOUNDS), half, 1)
            scale = np.where(deviation > 1e-9, np.sqrt(deviation * bound), unseen)
        centres += centre.tolist()
        scales += scale.tolist()
    return centres, scales


def describe(
    env_id: str, kwargs: dict[str, Any], max_episode_steps: int | None
) -> tuple[GymTerms, float]:
    """Returns the environment's terms, and the seconds that one of its steps takes."""
    try:
        env = gymnasium.make(env_id, max_episode_steps=max_episode_steps, **kwargs)
    except gymnasium.error.UnregisteredEnv:
        names = {name.lower(): name for name in gymnasium.registry}
        nearest = get_close_matches(env_id.rpartition(":")[2].lower(), names, n=1)
        advice = f"Did you mean {names[nearest[0]]!r}?" if nearest else "Check its id."
        raise InputError(f"no such environment is registered. {advice}") from None
    actions, parts = _actions(env.action_space), list(_parts(env.observation_space))
    if not 0 < (size := sum(part.size for part, _ in parts)) <= _MOST_INPUTS:
        raise InputError(f"its observation has {size:,} numbers. Use 1 to {_MOST_INPUTS:,}.")
    started = time.perf_counter()
    seen, largest_reward = _random_play(env)
    step_seconds = (time.perf_counter() - started) / len(seen)
    centre, scale = _scaling(parts, seen)
    space = env.observation_space
    terms = GymTerms(
        env=env_id,
        arguments=kwargs,
        max_episode_steps=(env.spec and env.spec.max_episode_steps) or DEFAULT_EPISODE_STEPS,
        actions=int(actions.n),
        first_action=int(actions.start),
        parts=[part for part, _ in parts],
        centre=centre,
        scale=scale,
        largest_reward=largest_reward,
        goals=isinstance(space, spaces.Dict)
        and set(space) >= _GOAL_KEYS
        and env.has_wrapper_attr("compute_reward"),
    )
    return terms, step_seconds


def main() -> None:
    request = json.load(sys.stdin)
    answer: dict[str, Any]
    with os.fdopen(os.dup(1), "w") as out, warnings.catch_warnings(action="ignore"):
        os.dup2(2, 1)
        try:
            if module := request.pop("module"):
                load_module(Path(module))
            terms, step_seconds = describe(**request)
            answer = {"terms": terms.model_dump(), "step_seconds": step_seconds}
        except InputError as error:
            answer = {"error": str(error)}
        except Exception as error:
            cause = " ".join(str(error).split())[:400].rstrip(".")
            answer = {
                "error": f"it raised {type(error).__name__}: {cause}. Check it, and task.kwargs."
            }
        json.dump(answer, out)


if __name__ == "__main__":
    main()
