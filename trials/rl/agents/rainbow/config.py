"""Gives types to Rainbow's parameters. `space` says what each of them does."""

from trials.rl.agents.registry import AgentConfig
from trials.rl.nets.config import EncoderConfig, ValueHeadConfig

CURIOSITY_WIDTH = 64


class RainbowConfig(AgentConfig, EncoderConfig, ValueHeadConfig, frozen=True):
    learning_rate: float
    warmup_ratio: float
    batch_size: int
    buffer_size: int
    n_steps: int
    gae_lambda: float = 1
    tau: float
    entropy_coefficient: float
    curiosity_weight: float
    hindsight_ratio: float = 0
    use_dueling: bool
    dueling_hidden_dim: int
    use_per: bool
    per_alpha: float = 0
    per_beta_start: float = 1
    use_noisy_nets: bool
    noisy_sigma_init: float = 0
    ensemble_size: int = 1
    ensemble_bootstrap: float = 1
    ensemble_optimism: float = 0
    ensemble_caution: float = 0

    @property
    def hindsight_steps(self) -> int:
        return self.buffer_size if self.hindsight_ratio else 0
