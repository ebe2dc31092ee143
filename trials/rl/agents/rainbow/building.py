"""Chooses between the plain agent and the compiled one."""

from trials.common.contract import Training
from trials.rl.agents.rainbow.agent import Rainbow
from trials.rl.agents.rainbow.space import RainbowConfig
from trials.rl.environments import Environments

LEAST_UPDATES = 1_000
"""Loading the kernels takes about as long as this many updates of a tiny network."""
_UNITS_TO_DOUBLE = 200


def agent_class(config: RainbowConfig, training: Training, device: str) -> type[Rainbow]:
    """The choice rests on the trial's settings alone, so that a resumed trial rounds alike."""
    outputs = config.num_atoms or config.num_quantiles or 1
    units = config.ensemble_size * config.dueling_hidden_dim * (1 + outputs / 4)
    work = training.steps / training.steps_per_update * (1 + units / _UNITS_TO_DOUBLE)
    if device != "cpu" or training.precision == "bf16" or work < LEAST_UPDATES:
        return Rainbow
    from trials.rl.agents.rainbow.compiled import CompiledRainbow
    from trials.rl.kernels.kernel import compile_imported

    compile_imported()
    return CompiledRainbow


def build(config: RainbowConfig, training: Training, envs: Environments, seed: int) -> Rainbow:
    return agent_class(config, training, envs.state.device.type)(config, training, envs, seed)
