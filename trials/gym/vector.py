"""Keeps a trial's training episodes running, one in each sub-environment, from epoch to epoch.

An environment cannot be saved. So a checkpoint holds each running episode's seed and actions, and
a resumed trial plays them again.
"""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from trials.common.contract import Training
from trials.gym.actions import Actions
from trials.gym.hindsight import Hindsight
from trials.gym.making import blamed, in_folder, load_code, make_vector
from trials.gym.observations import States
from trials.gym.problem import GymProblem
from trials.gym.spec import EnvironmentSpec
from trials.gym.sub_envs import Step, SubEnvs, seed_global_generators
from trials.rl.environments import IDLE

FIRST_TRAINING_SEED = 2**31
"""Training's seeds start here. Evaluation and the test use seeds below it."""

Rows = NDArray[np.float32]
_log = logging.getLogger(__name__)


class Arrivals(NamedTuple):
    following: Rows
    """The states to act on next, which follow a reset where an episode has ended."""
    reached: Rows
    figures: Any
    """A row for each sub-environment: its reward, whether it terminated, and if it continues."""


class VectorEnv(Protocol):
    saved: dict[str, NDArray[Any]]
    """A checkpoint holds these arrays, and restores them in place."""

    def begin_epoch(self, seed: int) -> Rows:
        """Returns the states to act on."""

    def advance(self, outputs: NDArray[Any]) -> Arrivals: ...

    def close(self) -> None: ...


def _history(spec: EnvironmentSpec, steps: int, envs: int) -> Rows:
    parts = len(spec.vector.low) if spec.vector else 1
    return np.zeros((steps, envs, parts), np.float32)


def _saved(*arrays: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Names the arrays as a checkpoint does."""
    return dict(zip(("states", "seeds", "lengths", "actions"), arrays, strict=True))


def _check_replay(found: Rows, saved: Rows) -> None:
    if found.tobytes() != saved.tobytes():
        _log.warning(
            "hpo: the environment did not repeat its episodes from their seeds and actions, so "
            "this trial goes on from other states than an unbroken one would."
        )


class SubEnvVector:
    """Steps each sub-environment, and resets it as soon as its episode ends."""

    def __init__(
        self, task: GymProblem, training: Training, sub_envs: SubEnvs, hindsight: Hindsight | None
    ) -> None:
        self._sub_envs, self._hindsight, self._count = sub_envs, hindsight, training.envs
        self._states, self._actions = States(task.spec), Actions(task.spec)
        self._random, self.running = np.random.default_rng(0), False
        self._rows = np.zeros((self._count, task.spec.state_size), np.float32)
        self._seeds, self._lengths = np.zeros((2, self._count), np.int64)
        longest = min(task.spec.max_episode_steps, training.rounds)
        self._history = _history(task.spec, longest, self._count)
        self._vector = np.arange(self._count)
        self.saved = _saved(self._rows, self._seeds, self._lengths, self._history)

    def begin_epoch(self, seed: int) -> Rows:
        self._random = np.random.default_rng(seed)
        if not self.running:
            self.running = True
            if self._seeds.any():
                self._replay()
            else:
                self._restart(range(self._count))
        return self._rows

    def advance(self, outputs: NDArray[Any]) -> Arrivals:
        self._history[self._lengths, self._vector] = outputs.reshape(self._count, -1)
        self._lengths += 1
        steps = self._step(range(self._count), outputs)
        self._rows[:] = reached = self._rows_of(steps)
        if ended := [env_id for env_id, step in enumerate(steps) if step.ended]:
            self._restart(ended)
        return Arrivals(self._rows, reached, [(s.reward, s.terminated, not s.ended) for s in steps])

    def close(self) -> None:
        self._sub_envs.close()

    def _step(self, env_ids: Sequence[int], outputs: NDArray[Any]) -> list[Step]:
        steps = self._sub_envs.step(dict(zip(env_ids, self._actions(outputs), strict=True)))
        if self._hindsight:
            for env_id, output, step in zip(env_ids, outputs.ravel(), steps, strict=True):
                self._hindsight.record(env_id, int(output), step)
        return steps

    def _restart(self, env_ids: Sequence[int]) -> None:
        self._seeds[env_ids] = self._random.integers(FIRST_TRAINING_SEED, 2**32, len(env_ids))
        self._lengths[env_ids] = 0
        self._reset({env_id: int(self._seeds[env_id]) for env_id in env_ids})

    def _reset(self, seeds: dict[int, Any]) -> list[Step]:
        steps = self._sub_envs.reset(seeds)
        self._rows[list(seeds)] = self._rows_of(steps)
        if self._hindsight:
            for env_id, step in zip(seeds, steps, strict=True):
                self._hindsight.begin_episode(env_id, step)
        return steps

    def _rows_of(self, steps: list[Step]) -> Rows:
        return self._states([each.observation for each in steps], [each.mask for each in steps])

    def _replay(self) -> None:
        saved, invalid = self._rows.copy(), []
        latest = dict(enumerate(self._reset(dict(enumerate(self._seeds.tolist())))))
        for at, outputs in enumerate(self._history[: self._lengths.max()]):
            env_ids = [env_id for env_id in latest if at < self._lengths[env_id]]
            invalid += [n for n in env_ids if not self._actions.allows(latest[n].mask, outputs[n])]
            if env_ids := [env_id for env_id in env_ids if env_id not in invalid]:
                steps = self._step(env_ids, outputs[env_ids])
                self._rows[env_ids] = self._rows_of(steps)
                latest.update(zip(env_ids, steps, strict=True))
            invalid += [env_id for env_id in env_ids if latest[env_id].ended]
            latest = {env_id: step for env_id, step in latest.items() if env_id not in invalid}
        if invalid:
            self._restart(invalid)
        _check_replay(self._rows, saved)


class NativeVector:
    """Steps an environment's own vectorised form, which spends a step on each reset.

    Its sub-environments share one generator, so a resumed trial replays every step from the start.
    """

    def __init__(self, task: GymProblem, training: Training) -> None:
        assert task.vector_arguments is not None
        self._folder, count = task.folder, training.envs
        with in_folder(self._folder), blamed():
            seed_global_generators(0)
            load_code(task)
            self._env = make_vector(task.spec, count, task.vector_arguments)
        self._states, self._actions = States(task.spec), Actions(task.spec)
        self._rows = np.zeros((count, task.spec.state_size), np.float32)
        self._seed, self._length = np.zeros((2, 1), np.int64)
        self._history = _history(task.spec, training.rounds, count)
        self._resetting, self._running = np.zeros(count, bool), False
        self.saved = _saved(self._rows, self._seed, self._length, self._history)

    def begin_epoch(self, seed: int) -> Rows:
        if not self._running:
            self._running, saved = True, self._rows.copy()
            self._seed[0] = self._seed[0] or FIRST_TRAINING_SEED | seed
            with in_folder(self._folder), blamed():
                self._rows[:] = self._states(self._env.reset(seed=int(self._seed[0]))[0])
            for outputs in self._history[: self._length[0]]:
                self._step(outputs)
            if self._length[0]:
                _check_replay(self._rows, saved)
        return self._rows

    def advance(self, outputs: NDArray[Any]) -> Arrivals:
        self._history[self._length[0]] = outputs.reshape(len(outputs), -1)
        self._length += 1
        return Arrivals(self._rows, self._rows, self._step(outputs))

    def _step(self, outputs: NDArray[Any]) -> Rows:
        with in_folder(self._folder), blamed():
            seen, rewards, terminated, truncated, _ = self._env.step(
                np.array(self._actions(outputs))
            )
        self._rows[:] = self._states(seen)
        ended = np.logical_or(terminated, truncated)
        figures = np.empty((len(outputs), 3), np.float32)
        figures[:, 0], figures[:, 1], figures[:, 2] = np.ravel(rewards), terminated, ~ended
        figures[self._resetting] = (0, 1, IDLE)
        self._resetting = ended
        return figures

    def close(self) -> None:
        with in_folder(self._folder), blamed():
            self._env.close()
