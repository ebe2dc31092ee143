"""Gymnasium tasks for tests, and environments that misbehave."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

from trials.gym.making import load_module, wrapping
from trials.gym.probe import describe
from trials.gym.problem import Question
from trials.gym.spec import Recipe

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
HABITS = Path(__file__).with_name("habits.py")


def gym_task(env, max_episode_steps=None, wrappers=(), stepping="auto", **kwargs):
    module = EXAMPLES / "bit_flip.py" if env.startswith("bit_flip") else None
    if env.startswith("habits"):
        module = HABITS
    if module:
        load_module(module)
    recipe = Recipe(
        env=env,
        arguments=kwargs,
        max_episode_steps=max_episode_steps,
        wrappers=[wrapping(each, "wrappers") for each in wrappers],
    )
    task = describe(Question(recipe=recipe, module=module, stepping=stepping))
    return task.model_copy(update={"eval_episodes": 3})


def assert_same_bits(ours, theirs):
    """Compares bytes, since four pixels in one number may spell a NaN."""
    assert ours.keys() == theirs.keys()
    assert [n for n in ours if ours[n].numpy().tobytes() != theirs[n].numpy().tobytes()] == []


def habit(name, *settings, **kwargs):
    return gym_task(f"habits:{name}-v0", *settings, **kwargs)


class Treadmill(gymnasium.Env):
    """Every step pays 1. It reuses its observation's array, and counts actions from 5."""

    action_space = spaces.Discrete(2, start=5)

    def __init__(self, ends=False, observation_space=None):
        self.observation_space = observation_space or spaces.Box(-1, 1, (1,))
        self.ends, self.seen = ends, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen[:] = self.np_random.uniform(-1, 1)
        return self.seen, {}

    def step(self, action):
        assert action in (5, 6)
        return self.reset()[0], 1.0, self.ends, False, {}


gymnasium.register("Treadmill-v0", entry_point=Treadmill)


def _treadmills(num_envs, max_episode_steps, **kwargs):
    return SyncVectorEnv([lambda: TimeLimit(Treadmill(**kwargs), max_episode_steps)] * num_envs)


gymnasium.register("Treadmills-v0", entry_point=Treadmill, vector_entry_point=_treadmills)
