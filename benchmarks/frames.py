"""Stacks of four frames of Atari's size, at next to no cost, for timing the large convolutions."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_FRAMES = np.random.default_rng(0).integers(256, size=(64, 4, 84, 84), dtype=np.uint8)


class Frames(gymnasium.Env[Any, Any]):
    observation_space = spaces.Box(0, 255, _FRAMES.shape[1:], np.uint8)
    action_space = spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return _FRAMES[0], {}

    def step(self, action: int) -> Any:
        shown = self.np_random.integers(len(_FRAMES))
        return _FRAMES[shown], float(action == 0), False, False, {}


gymnasium.register("Frames-v0", entry_point=Frames, max_episode_steps=100)
