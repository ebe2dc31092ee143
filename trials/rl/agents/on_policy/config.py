"""Gives types to the parameters of PPO and IMPALA. `space` says what each of them does."""

from typing import Literal

from trials.rl.agents.registry import AgentConfig
from trials.rl.nets.config import EncoderConfig

PPO_METRICS = ("kl", "clip_fraction", "explained_variance")


class OnPolicyConfig(AgentConfig, EncoderConfig, frozen=True):
    """Holds the parameters that PPO and IMPALA share.

    By its defaults, a rollout is one batch, used once, and the critic has one output.
    """

    learning_rate: float
    critic_rate_ratio: float
    final_rate_share: float
    rollout_steps: int
    entropy_coefficient: float
    max_grad_norm: float
    normalize_returns: bool
    normalize_advantages: bool
    rho_bar: float = 1
    c_bar: float = 1
    batch_size: int = 0
    update_epochs: int = 1
    num_quantiles: int = 1
    policy_lag: int = 0
    initial_deviation: float = 1


class PpoConfig(OnPolicyConfig, frozen=True):
    clip_range: float
    advantage: Literal["gae", "vtrace"]
    gae_lambda: float = 1
    distributional_vf_clip_mode: Literal["none", "per_quantile", "mean_and_variance"]
    clip_range_vf: float = 0
    vf_spread_factor: float = 1


class ImpalaConfig(OnPolicyConfig, frozen=True):
    off_policy_correction: Literal["vtrace", "none"]
