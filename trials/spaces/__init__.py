"""Each agent's search space and run settings, declared as data. Loads no torch."""

from trials.contract import Training
from trials.spaces.dimension import Dimension, Space
from trials.spaces.on_policy import IMPALA, IMPALA_ON_GYM, PPO, PPO_ON_GYM
from trials.spaces.rainbow import RAINBOW, RAINBOW_ON_GYM

SPACES: dict[str, Space] = {"rainbow": RAINBOW, "ppo": PPO, "impala": IMPALA}
_ON_GYM = {"rainbow": RAINBOW_ON_GYM, "ppo": PPO_ON_GYM, "impala": IMPALA_ON_GYM}

_TRAINING = {
    ("rainbow", "market"): Training(),
    ("ppo", "market"): Training(steps=320_000, epochs=8, envs=64, width=64),
    ("impala", "market"): Training(steps=480_000, epochs=8, envs=64, width=64),
    ("rainbow", "gym"): Training(steps=50_000, epochs=10, envs=4, steps_per_update=4, width=64),
    ("ppo", "gym"): Training(steps=100_000, epochs=10, envs=8, width=64),
    ("impala", "gym"): Training(steps=300_000, epochs=10, envs=16, width=64),
}


def space_for(agent: str, task: str, *, goals: bool = True) -> Space:
    """`goals` says whether a Gymnasium environment has them, and so can use hindsight."""
    if task != "gym":
        return SPACES[agent]
    return _ON_GYM[agent].on("goal") if goals else _ON_GYM[agent].on()


def training_for(agent: str, task: str) -> Training:
    return _TRAINING.get((agent, task), Training())


__all__ = ["SPACES", "Dimension", "Space", "space_for", "training_for"]
