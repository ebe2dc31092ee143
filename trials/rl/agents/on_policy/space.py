"""Declares the dimensions of PPO and of IMPALA, and gives types to their values."""

from typing import Any, Literal

from trials.common.space import (
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    Dimension,
    Interval,
    Space,
    choice,
    ranged,
    switch,
)
from trials.rl.agents.rainbow.space import ENCODER, NO_ATTENTION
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


_CLIPPED = {"distributional_vf_clip_mode": ("per_quantile", "mean_and_variance")}


# fmt: off
def _truncations(chosen_by: str) -> tuple[Dimension, ...]:
    vtrace = {chosen_by: ("vtrace",)}
    return (
        ranged("rho_bar", (0.5, 2.0), 1.0, POSITIVE,
               "Largest importance ratio in V-trace's errors", log=True, active_when=vtrace),
        ranged("c_bar", (0.3, 1.0), 0.4, POSITIVE,
               "Largest importance ratio in V-trace's traces", active_when=vtrace),
    )


_LEARNER = (
    ranged("learning_rate", (5e-5, 3e-3), 1e-3, POSITIVE, "Adam's first step size for the actor",
           log=True, usual_effect=5),
    ranged("critic_rate_ratio", (0.3, 5.0), 1.0, POSITIVE,
           "The critic's step size, as a multiple of the actor's", log=True),
    ranged("final_rate_share", (0.0, 1.0), 0.5, SHARE,
           "Share of the step size that is left at the end"),
    ranged("gamma", (0.5, 0.99), 0.6, SHARE, "Discount for each step", usual_effect=2),
    ranged("rollout_steps", (8, 128), 64, Interval(low=1, high=100_000),
           "Steps of each environment in one rollout; at most an epoch's",
           log=True, usual_effect=2),
    ranged("entropy_coefficient", (0.01, 0.12), 0.03, NOT_NEGATIVE,
           "Reward for the policy's entropy", usual_effect=2),
    ranged("max_grad_norm", (0.1, 5.0), 0.5, POSITIVE,
           "Limit on each network's gradient", log=True),
    switch("normalize_returns", True, "Keeps the critic's targets near unit size"),
    switch("normalize_advantages", True, "Gives each rollout's advantages unit size"),
)

_DEVIATION = ranged("initial_deviation", (0.3, 1.5), 1.0, POSITIVE,
                    "First spread of the actions, where their range is -1 to 1",
                    log=True, tasks=("continuous",))

PPO = (
    *_LEARNER,
    ranged("batch_size", (64, 512), 256, COUNT,
           "Samples in one update, as nearly as the rollout divides", log=True),
    ranged("update_epochs", (1, 8), 2, Interval(low=1, high=1_000), "Passes over each rollout"),
    ranged("clip_range", (0.1, 0.4), 0.2, POSITIVE, "How far a probability ratio may move from 1"),
    choice("advantage", ("gae", "vtrace"), "gae",
           "GAE once a rollout, or V-trace afresh before each pass"),
    ranged("gae_lambda", (0.0, 0.95), 0.3, SHARE, "How far ahead GAE looks",
           active_when={"advantage": ("gae",)}),
    *_truncations("advantage"),
    ranged("num_quantiles", (8, 64), 16, COUNT, "Quantiles that the critic predicts", step=8),
    choice("distributional_vf_clip_mode", ("none", "per_quantile", "mean_and_variance"),
           "per_quantile", "How one rollout's change to the critic is limited"),
    ranged("clip_range_vf", (0.1, 10.0), 1.0, POSITIVE,
           "How far a quantile, or their mean, may move, in raw returns",
           log=True, active_when=_CLIPPED),
    ranged("vf_spread_factor", (1.1, 3.0), 2.0, Interval(low=1),
           "How many times the quantiles' deviation may grow",
           active_when={"distributional_vf_clip_mode": ("mean_and_variance",)}),
    *ENCODER,
    _DEVIATION,
)

IMPALA = Space(dimensions=(
    *_LEARNER,
    ranged("policy_lag", (1, 16), 2, Interval(low=0, high=10_000),
           "Updates by which the acting weights lag the learner's", log=True),
    choice("off_policy_correction", ("vtrace", "none"), "vtrace",
           "V-trace, or plain returns as if the actor did not lag"),
    *_truncations("off_policy_correction"),
    *ENCODER,
    _DEVIATION,
)).changed(
    learning_rate={"low": 1e-4, "high": 5e-3, "default": 2e-3},
    entropy_coefficient={"default": 0.06},
    rollout_steps={"low": 2, "high": 32, "default": 8},
).dimensions
# fmt: on

_Changes = dict[str, dict[str, Any]]

_ON_GYM: _Changes = {
    "gamma": {"low": 0.95, "high": 0.999, "default": 0.99},
    "c_bar": {"low": 0.8, "default": 1.0},
    "entropy_coefficient": {"low": 0.0, "high": 0.05, "default": 0.01},
    "final_rate_share": {"default": 0.1},
}
PPO_ON_GYM: _Changes = _ON_GYM | {
    "learning_rate": {"default": 5e-4},
    "rollout_steps": {"low": 16, "high": 256, "default": 64},
    "batch_size": {"default": 128},
    "update_epochs": {"low": 2, "high": 20, "default": 8},
    "gae_lambda": {"low": 0.8, "high": 1.0, "default": 0.95},
    "clip_range_vf": {"low": 1.0, "high": 100.0, "default": 10.0},
}
IMPALA_ON_GYM: _Changes = _ON_GYM | {
    "learning_rate": {"default": 1e-3},
    "rollout_steps": {"low": 4, "high": 64, "default": 16},
}

# A Gaussian's entropy has no ceiling, so a large bonus drowns the actions in noise. With none, or
# with a short horizon, a policy settles early for what is safe, such as hovering and never landing.
_ON_CONTINUOUS: _Changes = {
    "gamma": {"low": 0.9, "high": 0.999, "default": 0.995},
    "entropy_coefficient": {"low": 0.0, "high": 0.02, "default": 0.01},
}
PPO_ON_CONTINUOUS: _Changes = {
    **PPO_ON_GYM,
    **_ON_CONTINUOUS,
    "learning_rate": {"default": 1e-3},
    "rollout_steps": {"low": 16, "high": 512, "default": 128},
    "batch_size": {"default": 256},
    "gae_lambda": {"low": 0.8, "high": 1.0, "default": 0.98},
}
IMPALA_ON_CONTINUOUS: _Changes = IMPALA_ON_GYM | _ON_CONTINUOUS

PPO_ON_IMAGES: _Changes = (
    PPO_ON_GYM
    | NO_ATTENTION
    | {
        "batch_size": {"default": 256},
        "update_epochs": {"low": 1, "high": 8, "default": 4},
    }
)
IMPALA_ON_IMAGES: _Changes = IMPALA_ON_GYM | NO_ATTENTION

_ON_BASKETS: _Changes = {
    **NO_ATTENTION,
    "norm_type": {"choices": ("none",)},
    "spectral_norm": {"choices": (False,)},
}
PPO_ON_BASKETS: _Changes = _ON_BASKETS | {
    "entropy_coefficient": {"low": 0.025},
    "batch_size": {"low": 512, "high": 2_048, "default": 1_024},
    "update_epochs": {"high": 2, "default": 1},
}
IMPALA_ON_BASKETS: _Changes = _ON_BASKETS | {"rollout_steps": {"low": 4}}
