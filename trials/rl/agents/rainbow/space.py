"""Declares Rainbow's dimensions, of which there are 39 on a market, and gives them types."""

from typing import Any

from trials.common.contract import Training
from trials.common.space import (
    BELOW_ONE,
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_SHARE,
    SEVERAL,
    SHARE,
    Dimension,
    Interval,
    choice,
    ranged,
    switch,
)
from trials.rl.agents.registry import AgentConfig, width_dimension
from trials.rl.nets.config import EncoderConfig, ValueHeadConfig

CURIOSITY_WIDTH = 64
_FINAL_EPSILON = 0.05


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
    final_epsilon: float = _FINAL_EPSILON
    exploration_fraction: float | None = None
    """By default, it is the task's own."""

    @property
    def hindsight_steps(self) -> int:
        return self.buffer_size if self.hindsight_ratio else 0


_C51 = {"value_head": ("c51",)}
_PER = {"use_per": (True,)}
# A sample from hindsight is one step long.
_SOME_OWN = {"hindsight_ratio": BELOW_ONE}
_ENSEMBLE = {"use_ensemble": (True,)}

# fmt: off
ENCODER = (
    choice("encoder", ("mlp", "residual", "attention"), "mlp",
            "Two plain layers, the same with a skip, or attention over the recent bars first"),
    choice("norm_type", ("none", "layer", "rms"), "none", "Normalisation in the encoder"),
    switch("spectral_norm", False, "Spectral normalisation of the encoder's last layer"),
)

DIMENSIONS: tuple[Dimension | str, ...] = (
    ranged("learning_rate", (1e-5, 3e-4), 3e-4, POSITIVE, "Adam's step size", log=True,
           usual_effect=5),
    ranged("batch_size", (64, 160), 128, COUNT, "Transitions in one update"),
    ranged("gamma", (0.95, 0.99), 0.97, SHARE, "Discount for each step", usual_effect=2),
    ranged("buffer_size", (50_000, 100_000), 100_000, COUNT,
           "Transitions that replay remembers", log=True),
    "hold_penalty_weight",
    "max_position_absolute",
    ranged("huber_delta", (10.0, 40.0), 20.0, POSITIVE, "Huber threshold, in reward units",
           log=True, active_when={"value_head": ("scalar",)}),
    ranged("entropy_coefficient", (0.0, 0.1), 0.0, NOT_NEGATIVE,
           "Temperature c of the soft target, which adds c times the entropy; 0 is argmax"),
    "transaction_cost_multiplier",
    ranged("per_alpha", (0.4, 0.8), 0.6, SHARE,
           "Exponent that turns a TD error into a priority", active_when=_PER),
    ranged("per_beta_start", (0.2, 0.6), 0.4, SHARE,
           "First exponent of the importance weights, annealed to 1", active_when=_PER),
    ranged("v_min", (-3.0, -1.0), -2.0, Interval(),
           "Low end of the support, in units of the task's value scale", active_when=_C51),
    ranged("v_max", (1.0, 3.0), 2.0, Interval(),
           "High end of the support, in units of the task's value scale", active_when=_C51),
    ranged("noisy_sigma_init", (0.1, 1.0), 0.1, NOT_NEGATIVE,
           "First scale of the factorised Gaussian noise",
           log=True, active_when={"use_noisy_nets": (True,)}),
    ranged("dueling_hidden_dim", (128, 512), 128, COUNT, "Hidden width of each stream", step=128),
    ranged("n_steps", (1, 5), 3, Interval(low=1, high=100), "Length of the multi-step return",
           binds_when=_SOME_OWN, usual_effect=3),
    ranged("num_atoms", (51, 201), 51, SEVERAL, "Atoms in the support",
           step=50, active_when=_C51),
    "kelly_fraction",
    "kelly_floor",
    "kelly_window",
    "kelly_min_trades",
    switch("use_ensemble", False, "Several heads on one encoder"),
    ranged("ensemble_size", (3, 10), 3, SEVERAL, "Heads in the ensemble", active_when=_ENSEMBLE),
    ranged("ensemble_bootstrap", (0.5, 1.0), 0.8, POSITIVE_SHARE,
           "Chance that a head trains on a given transition", active_when=_ENSEMBLE),
    ranged("ensemble_optimism", (0.0, 1.0), 0.1, NOT_NEGATIVE,
           "Explores on the heads' mean plus this many deviations", active_when=_ENSEMBLE),
    ranged("ensemble_caution", (0.0, 1.0), 0.0, NOT_NEGATIVE,
           "Is scored and deployed on the heads' mean less this many deviations",
           active_when=_ENSEMBLE),
    ranged("warmup_ratio", (0.0, 0.2), 0.0, SHARE,
           "Share of the updates over which the learning rate ramps up"),
    ranged("curiosity_weight", (0.0, 0.5), 0.0, NOT_NEGATIVE,
           "Intrinsic reward from a forward model's normalised error; 0 builds no model", step=0.1),
    ranged("tau", (0.001, 0.05), 0.005, POSITIVE_SHARE,
           "Rate of the soft target update; a hard one copies every 1 / tau updates", log=True,
           usual_effect=2),
    choice("value_head", ("scalar", "c51", "qr"), "scalar",
            "Expected value, categorical distribution or quantile regression"),
    ranged("num_quantiles", (16, 64), 32, COUNT, "Quantiles of the return",
           step=16, active_when={"value_head": ("qr",)}),
    switch("use_dueling", True, "Separate value and advantage streams"),
    switch("use_per", True, "Prioritised replay; off is uniform"),
    switch("use_noisy_nets", True, "Noisy weights; off is annealed epsilon-greedy"),
    ranged("hindsight_ratio", (0.0, 1.0), 0.75, SHARE,
           "Share of each batch that takes another action, or goal, and its true outcome",
           step=0.25, tasks=("market", "goal")),
    ranged("gae_lambda", (0.5, 1.0), 1.0, SHARE,
           "Mixes the 1- to n-step targets; 1 is the plain n-step target",
           active_when={"n_steps": Interval(low=2)}, binds_when=_SOME_OWN),
    *ENCODER,
)


def optional_dimensions(training: Training, exploring: float) -> tuple[Dimension, ...]:
    usual, greedy = training.steps_per_update, {"use_noisy_nets": (False,)}
    return (
        width_dimension(training),
        ranged("steps_per_update", (max(1, usual // 4), 4 * usual), usual, COUNT,
               "Steps for each update; fewer raise the replay ratio", log=True, usual_effect=2),
        ranged("final_epsilon", (0.0, 0.2), _FINAL_EPSILON, SHARE,
               "Chance of a random action once exploration has ended", active_when=greedy),
        ranged("exploration_fraction", (0.05, 0.8), exploring, SHARE,
               "Share of the updates over which epsilon falls", active_when=greedy),
    )
# fmt: on

ON_GYM: dict[str, dict[str, Any]] = {
    "learning_rate": {"low": 1e-4, "high": 3e-3, "default": 1e-3},
    "batch_size": {"low": 32, "high": 160, "default": 64},
    "gamma": {"low": 0.95, "high": 0.997, "default": 0.99},
    "buffer_size": {"low": 10_000, "default": 50_000},
    "huber_delta": {"low": 0.5, "default": 5.0},
    "noisy_sigma_init": {"default": 0.5},
    "dueling_hidden_dim": {"low": 64, "high": 256, "step": 64, "default": 64},
    "n_steps": {"high": 8},
    # Where every step costs the same until the goal, nothing else tells one state from another.
    "curiosity_weight": {"default": 0.1},
    "use_noisy_nets": {"default": False},
    "tau": {"low": 0.003, "high": 0.1, "default": 0.02},
}

NO_ATTENTION: dict[str, dict[str, Any]] = {"encoder": {"choices": ("mlp", "residual")}}

# Curiosity would predict every pixel, at more than the cost of the rest of an update.
ON_IMAGES: dict[str, dict[str, Any]] = (
    ON_GYM
    | NO_ATTENTION
    | {
        "learning_rate": {"low": 5e-5, "high": 1e-3, "default": 3e-4},
        "batch_size": {"low": 32, "high": 96, "default": 64},
        "buffer_size": {"low": 25_000, "high": 100_000, "default": 100_000},
        "curiosity_weight": {"high": 0.0},
        "tau": {"low": 0.002, "high": 0.05, "default": 0.01},
    }
)

# A faint edge needs many samples, so a night holds few trials, and they go to what is cheap. Noise,
# priorities and longer returns only add to the noise of the rewards.
ON_BASKETS: dict[str, dict[str, Any]] = {
    "learning_rate": {"low": 1.5e-4, "high": 8e-4, "default": 3e-4},
    "batch_size": {"low": 192, "high": 384, "default": 256},
    "gamma": {"low": 0.75, "high": 0.95, "default": 0.9},
    "buffer_size": {"low": 1_500_000, "high": 1_500_000, "default": 1_500_000},
    "entropy_coefficient": {"high": 0.0},
    "dueling_hidden_dim": {"low": 32, "high": 64, "step": 32, "default": 64},
    "n_steps": {"high": 1, "default": 1},
    "curiosity_weight": {"high": 0.0},
    "hindsight_ratio": {"low": 1.0, "default": 1.0},
    "value_head": {"choices": ("scalar",)},
    **NO_ATTENTION,
    "norm_type": {"choices": ("none",)},
    **{
        name: {"choices": (False,), "default": False}
        for name in ("use_per", "use_noisy_nets", "use_ensemble", "spectral_norm")
    },
}
