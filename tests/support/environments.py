"""Gymnasium tasks for tests, and environments that misbehave."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from trials.tasks.gym.kind import GymTask
from trials.tasks.gym.making import load_module
from trials.tasks.gym.probe import describe

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def gym_task(env, max_episode_steps=None, **kwargs):
    module = EXAMPLES / "bit_flip.py" if env.startswith("bit_flip") else None
    if module:
        load_module(module)
    return GymTask(
        terms=describe(env, kwargs, max_episode_steps)[0], eval_episodes=3, module=module
    )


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
