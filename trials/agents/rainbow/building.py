"""Chooses between the plain agent and the compiled one."""

from trials.agents.rainbow.agent import Rainbow
from trials.agents.rainbow.config import RainbowConfig
from trials.agents.rainbow.network import QNetwork
from trials.contract import Training
from trials.environments import Environments

LEAST_UPDATES = 1_000
"""Loading Numba takes about as long as this many updates of a tiny network."""
_WEIGHTS_TO_DOUBLE = 20_000


def build(config: RainbowConfig, training: Training, envs: Environments, seed: int) -> Rainbow:
    """The choice rests on the trial's settings alone, so that a resumed trial rounds alike."""
    device = envs.state.device
    weights = QNetwork(config, envs.shape, training.width, device).layout.size
    work = training.steps / training.steps_per_update * (1 + weights / _WEIGHTS_TO_DOUBLE)
    if device.type != "cpu" or training.precision == "bf16" or work < LEAST_UPDATES:
        return Rainbow(config, training, envs, seed)
    from trials.agents.rainbow.compiled import CompiledRainbow

    return CompiledRainbow(config, training, envs, seed)
