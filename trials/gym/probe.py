"""Finds out what an environment is like, by random play: `python -m trials.gym.probe`.

It has a process of its own, since the user's code may hang, print or crash.
"""

import copy
import json
import math
import os
import random
import statistics
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from trials.common.errors import InputError
from trials.gym.actions import Actions, action_spec, mask_source
from trials.gym.making import REPEATING, Env, in_folder, load_module, make, make_vector, place_of
from trials.gym.observation_spaces import check_sizes, observation_spec, pieces
from trials.gym.observations import States
from trials.gym.problem import DEFAULT_EPISODE_STEPS, GymProblem, Question, cut_warning
from trials.gym.spec import MASK, EnvironmentSpec, Recipe
from trials.gym.sub_envs import Step, SubEnv, seed_global_generators, time_limit

# Random play ends once it has had any one of these: so many steps, and so many seconds.
_ENOUGH = ((50, 10), (3, 25))
_EPISODE_SECONDS = 8
_LEAST_IN_NUMPY = 8
"""NumPy's overhead for one step of CartPole's vectorised form would step about this many copies."""


@dataclass
class Played:
    observations: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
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


def play_at_random(
    played_in: SubEnv, steps: int, counts: Sequence[int], kept: int = sys.maxsize
) -> Played:
    """Plays for `steps` steps, or fewer if they are slow. The latest observations are `kept`."""
    space, played, began = played_in.env.action_space, Played(), 0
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
        del played.observations[:-kept]
        if latest.ended:
            played.returns.append(sum(played.rewards[began:]))
            began = len(played.rewards)
            played.timed_out |= latest.timed_out
            latest = played_in.reset(None)
            played.observations.append(copy.deepcopy(latest.observation))
    played.step_seconds = stepping / len(played.rewards)
    played.step_waits = time.process_time() - worked < stepping / 4
    played.draws_globally = _global_state() != untouched
    return played


_GOAL_KEYS = {"observation", "achieved_goal", "desired_goal"}
_STEPS, _STEPS_REPEATED, _SECONDS_REPEATED = 2_000, 30, 2
_REFERENCE_STEPS = 10_000
_LONGEST_HORIZON = 100_000
_MOST_VALUES_KEPT = 50e6
_OLD_PACKAGE = (
    "it is written for the old `gym` package. Write `import gymnasium as gym` and "
    "`from gymnasium import spaces`; its `reset` and `step` can stay as they are."
)
_UNREPEATABLE = (
    "The environment played differently twice, from the same seed and actions. So trials will not "
    "repeat exactly, and each is scored on other episodes. Draw from `self.np_random` to mend that."
)


def describe(question: Question, usual_limit: int = DEFAULT_EPISODE_STEPS) -> GymProblem:
    limit = _given_limit(question.recipe)
    our_limit, limit = not limit, limit or usual_limit
    recipe = question.recipe.model_copy(update={"max_episode_steps": limit})
    with closing(_made(recipe)) as env:
        fields, found = action_spec(env.action_space), list(pieces(env.observation_space))
        check_sizes(found)
        counts = fields["vector"].counts if fields["vector"] else (fields["actions"],)
        seen, info = env.reset(seed=0)
        mask = mask_source(env, seen, info) if counts and question.action_mask else None
        if mask and (repeating := REPEATING & {each.name for each in recipe.wrappers}):
            raise InputError(
                f"it has an action mask, and {min(repeating)} would repeat an action after the "
                "mask had forbidden it. Take that out of task.wrappers, or set task.action_mask "
                "to false."
            )
        values = sum(np.size(half) for _, half in found)
        steps = min(_STEPS, int(_MOST_VALUES_KEPT / values))
        played = play_at_random(SubEnv(env, mask, counts), steps, counts)
        if counts and question.action_mask and not mask and played.saw_mask:
            raise InputError(
                'its `step` gives info["action_mask"], but its `reset` does not. Give it from '
                "both, or set task.action_mask to false."
            )
        fields |= observation_spec(found, played.observations, holds_mask=mask == "observation")
        spec = EnvironmentSpec(
            **dict(recipe),
            **fields,
            largest_reward=played.largest_reward,
            goals=_has_goals(env),
            mask=mask,
        )
        copy = SubEnv(env, mask, counts)
        references = _references(copy, recipe, counts) if question.needs_references else None
        plain = not (spec.wrappers or spec.mask or spec.goals or played.draws_globally)
        # Instances of Gymnasium's own environments, which name no module, share nothing.
        one_copy = question.one_copy and ":" in recipe.env
        vectorise = plain and question.stepping == "auto" and not one_copy
        optional = our_limit and not played.timed_out
        vector_arguments = _vector_arguments(spec, env, optional=optional) if vectorise else None
        in_numpy = type(env.unwrapped).__module__.startswith("gymnasium.envs.classic_control")
    cut = our_limit and played.timed_out
    if cut and usual_limit == DEFAULT_EPISODE_STEPS and (horizon := _horizon(spec, counts)):
        return describe(question, 2 * max(horizon, limit))
    said = [cut_warning("In random play, episodes", limit)] * cut
    return GymProblem(
        spec=spec,
        module=question.module,
        folder=question.folder,
        step_seconds=played.step_seconds,
        step_waits=played.step_waits,
        stepping=question.stepping,
        vector_arguments=vector_arguments,
        vectorised_from=_LEAST_IN_NUMPY if in_numpy else 2,
        one_copy=one_copy,
        draws_globally=played.draws_globally,
        our_limit=our_limit,
        references=references,
        warnings=(*said, *[_UNREPEATABLE] * (not _repeats(spec, counts, played.step_seconds))),
    )


def _references(copy: SubEnv, recipe: Recipe, counts: Sequence[int]) -> tuple[float, float]:
    """Returns the mean return of random play, and the one at which the environment is solved."""
    advice = (
        "Give the returns that count as 0 and as 1, by writing it as "
        f"{{env: {recipe.env}, references: [POOR, GOOD]}}."
    )
    if (solved := getattr(copy.env.unwrapped.spec, "reward_threshold", None)) is None:
        raise InputError(f"it has no reward_threshold to set its scores beside others'. {advice}")
    if not (returns := play_at_random(copy, _REFERENCE_STEPS, counts, kept=1).returns):
        raise InputError(f"random play did not finish an episode in time. {advice}")
    if (usual := statistics.fmean(returns)) >= solved:
        raise InputError(f"random play, at {usual:.4g}, reaches its reward_threshold. {advice}")
    return usual, solved


def _given_limit(recipe: Recipe) -> int | None:
    """Returns the study's `max_episode_steps`, or else the one that the environment registers."""
    if recipe.max_episode_steps:
        return recipe.max_episode_steps
    with closing(_made(recipe.model_copy(update={"wrappers": ()}))) as env:
        return env.spec.max_episode_steps if env.spec else None


def _horizon(spec: EnvironmentSpec, counts: tuple[int, ...]) -> int | None:
    """Returns the length of episodes that end by themselves, as at the end of their data.

    They must end for a policy that is stuck too, or a higher limit would only slow its scoring.
    """
    with closing(_made(spec.model_copy(update={"max_episode_steps": _LONGEST_HORIZON}))) as env:
        copy = SubEnv(env, spec.mask, counts)
        stuck = episode_length(copy, counts, stuck=True)
        free = (stuck or 0) > spec.max_episode_steps and episode_length(copy, counts, stuck=False)
    return max(stuck, free) if stuck and free else None


def _made(recipe: Recipe) -> Env:
    seed_global_generators(0)
    try:
        return make(recipe)
    except gymnasium.error.UnregisteredEnv:
        if "gym" in sys.modules:
            raise InputError(_OLD_PACKAGE) from None
        names = {name.lower(): name for name in gymnasium.registry}
        nearest = get_close_matches(recipe.env.rpartition(":")[2].lower(), names, n=1)
        advice = f"Did you mean {names[nearest[0]]!r}?" if nearest else "Check its id."
        raise InputError(f"no such environment is registered. {advice}") from None


def _has_goals(env: Env) -> bool:
    space = env.observation_space
    keyed = isinstance(space, spaces.Dict) and set(space) >= _GOAL_KEYS
    return keyed and env.has_wrapper_attr("compute_reward")


def _repeats(spec: EnvironmentSpec, counts: tuple[int, ...], step_seconds: float) -> bool:
    """Plays one seed twice in one copy, and then in another."""
    steps = max(1, min(_STEPS_REPEATED, int(_SECONDS_REPEATED / max(step_seconds, 1e-6))))

    def trace(env: Env) -> bytes:
        played = play_at_random(SubEnv(env, spec.mask, counts), steps, counts)
        rows = States(spec.model_copy(update={"mask": None}))(played.observations)
        return rows.tobytes() + np.array(played.rewards).tobytes()

    with closing(_made(spec)) as first:
        traces = {trace(first), trace(first)}
    with closing(_made(spec)) as second:
        return traces == {trace(second)}


def _vector_arguments(spec: EnvironmentSpec, env: Env, *, optional: bool) -> dict[str, Any] | None:
    """Returns what makes a vectorised form that can stand for `env`, or None if there is none.

    If the limit of steps is `optional`, a form that takes none will do.
    """
    limited = spec.arguments | {"max_episode_steps": spec.max_episode_steps}
    for arguments in (limited, spec.arguments)[: 1 + optional]:
        with suppress(Exception), closing(make_vector(spec, 2, arguments)) as vector:
            vector.reset(seed=0)
            outputs = np.zeros((2, len(spec.vector.low) if spec.vector else 1), np.float32)
            seen = vector.step(np.array(Actions(spec)(outputs)))[0]
            if (
                vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
                == AutoresetMode.NEXT_STEP
                and vector.single_observation_space == env.observation_space
                and vector.single_action_space == env.action_space
                and len(States(spec)(seen)) == 2
            ):
                return arguments
    return None


def _explained(error: Exception, question: Question) -> str:
    place, cause = place_of(error), " ".join(str(error).split())[:400].rstrip(".")
    at = f", at {place}" if place else ""
    old_class = "gym" in sys.modules and "gymnasium.Env" in cause
    if old_class or (isinstance(error, ImportError) and error.name == "gym"):
        return _OLD_PACKAGE.replace(" package.", f" package{at}.")
    if isinstance(error, InputError):
        return str(error)
    named = any(repr(key) in cause.partition(" was raised")[0] for key in question.recipe.arguments)
    advice = "Check task.kwargs." if named or "__init__()" in cause else "Try it in Python first."
    return f"it raised {type(error).__name__}: {cause}{at}. {advice}"


def main() -> None:
    question = Question.model_validate_json(sys.stdin.read())
    answer: dict[str, Any]
    with os.fdopen(os.dup(1), "w") as out, warnings.catch_warnings(action="ignore"):
        os.dup2(2, 1)
        try:
            with in_folder(question.folder):
                seed_global_generators(0)
                if question.module:
                    load_module(question.module)
                answer = {"task": describe(question).model_dump(mode="json")}
        except Exception as error:
            answer = {"error": _explained(error, question)}
        json.dump(answer, out)


if __name__ == "__main__":
    main()
