"""Flip one bit a step to match a goal, with no reward until it does (Andrychowicz et al. 2017)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Observation = dict[str, np.ndarray]


class BitFlip(gymnasium.Env):
    def __init__(self, bits: int = 12) -> None:
        self.action_space = spaces.Discrete(bits)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self._bits = bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        self._state = self._goal = np.zeros(self._bits, np.int8)
        while np.array_equal(self._state, self._goal):
            self._state, self._goal = self.np_random.integers(
                2, size=(2, self._bits), dtype=np.int8
            )
        self._steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict]:
        self._state[action] ^= 1
        self._steps += 1
        done = self.compute_terminated(self._state, self._goal, {})
        reward = self.compute_reward(self._state, self._goal, {})
        return self._observation(), reward, done, self._steps >= self._bits, {"is_success": done}

    # Hindsight replay asks these two what a step would have come to under another goal.
    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: dict) -> float:
        return 0.0 if self.compute_terminated(achieved, desired, info) else -1.0

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray, info: dict) -> bool:
        return bool((achieved == desired).all())

    def _observation(self) -> Observation:
        state, goal = self._state.copy(), self._goal.copy()
        return {"observation": state, "achieved_goal": state, "desired_goal": goal}


gymnasium.register("BitFlip-v0", entry_point=BitFlip)
