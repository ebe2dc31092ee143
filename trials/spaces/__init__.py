"""Each agent's search space, declared as data. Loads no torch."""

from trials.spaces.dimension import Dimension, Space
from trials.spaces.rainbow import RAINBOW

SPACES: dict[str, Space] = {"rainbow": RAINBOW}

__all__ = ["SPACES", "Dimension", "Space"]
