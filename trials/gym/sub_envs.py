"""Steps sub-environments in this process."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.wrappers import TimeLimit

from trials.gym.actions import Mask, MaskReader
from trials.gym.making import Env, blamed, in_folder, load_code, make
from trials.gym.problem import GymProblem
from trials.gym.spec import MaskSource


class Step(NamedTuple):
    """Holds what an environment answered to a step, or to a reset."""

    observation: Any
    """The environment may write its next observation over this one."""
    mask: Mask | None
    info: dict[str, Any]
    reward: float = 0.0
    terminated: bool = False
    ended: bool = False
    timed_out: bool = False


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


class SubEnv:
    def __init__(self, env: Env, mask: MaskSource | None, counts: Sequence[int]) -> None:
        self.env, self._mask = env, MaskReader(env, mask, counts) if mask else None

    def reset(self, seed: int | None) -> Step:
        if seed is not None:
            seed_global_generators(seed)
        seen, info = self.env.reset(seed=seed)
        return Step(seen, self._mask(seen, info, ended=False) if self._mask else None, info)

    def step(self, action: Any) -> Step:
        seen, reward, terminated, truncated, info = self.env.step(action)
        ended = terminated or truncated
        mask = self._mask(seen, info, ended=ended) if self._mask else None
        timed_out = truncated and not terminated and _at_its_limit(self.env)
        return Step(seen, mask, info, float(reward), terminated, ended, timed_out)


def time_limit(env: Env) -> TimeLimit[Any, Any]:
    """Finds the limit, to ask it itself: a wrapper above it may take several steps in one."""
    while not isinstance(env, TimeLimit):
        env = env.env  # type: ignore[attr-defined]
    return env


def _at_its_limit(env: Env) -> bool:
    limit = time_limit(env)
    return (limit._elapsed_steps or 0) >= limit._max_episode_steps


class IsolatedSubEnv(SubEnv):
    """Has global generators of its own, so an episode follows from its seed and actions alone."""

    def __init__(self, env: Env, mask: MaskSource | None, counts: Sequence[int]) -> None:
        super().__init__(env, mask, counts)
        self._numpy, self._python = np.random.MT19937(0), random.getstate()

    def reset(self, seed: int | None) -> Step:
        with self._own_generators():
            return super().reset(seed)

    def step(self, action: Any) -> Step:
        with self._own_generators():
            return super().step(action)

    @contextmanager
    def _own_generators(self) -> Iterator[None]:
        np.random.set_bit_generator(self._numpy)  # type: ignore[attr-defined]
        random.setstate(self._python)
        yield
        self._python = random.getstate()


class SubEnvs(Protocol):
    """Steps the sub-environments that a mapping's keys number, and answers in that order."""

    def reset(self, seeds: Mapping[int, int | None]) -> list[Step]: ...

    def step(self, actions: Mapping[int, Any]) -> list[Step]: ...

    def close(self) -> None: ...


def made(task: GymProblem) -> Env:
    """Makes the environment. It must be called in the task's folder."""
    seed_global_generators(0)  # What it draws as it is made, such as a map, is the same for all.
    return make(task.spec)


class LocalSubEnvs:
    def __init__(self, task: GymProblem, count: int) -> None:
        self._folder, spec = task.folder, task.spec
        # A user's own may draw globally only in states that random play never reached.
        kind = IsolatedSubEnv if task.draws_globally or task.module else SubEnv
        with in_folder(self._folder), blamed():
            seed_global_generators(0)
            load_code(task)
            self._sub_envs = [kind(made(task), spec.mask, spec.mask_counts) for _ in range(count)]

    @property
    def first(self) -> Env:
        return self._sub_envs[0].env

    def reset(self, seeds: Mapping[int, int | None]) -> list[Step]:
        with in_folder(self._folder), blamed():
            return [self._sub_envs[env_id].reset(seed) for env_id, seed in seeds.items()]

    def step(self, actions: Mapping[int, Any]) -> list[Step]:
        with in_folder(self._folder), blamed():
            return [self._sub_envs[env_id].step(action) for env_id, action in actions.items()]

    def close(self) -> None:
        with in_folder(self._folder), blamed():
            while self._sub_envs:  # A trial's one copy is closed by all that borrowed it.
                self._sub_envs.pop(0).env.close()
