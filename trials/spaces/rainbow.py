"""The 39 dimensions of Rainbow. Sampling, validation, `hpo space` and the docs all read this."""

from typing import Any

from trials.contract import Value
from trials.spaces.dimension import Dimension, Interval, Space

_TINY = 1e-12
_POSITIVE = Interval(low=_TINY)
_NOT_NEGATIVE = Interval(low=0)
_SHARE = Interval(low=0, high=1)
_POSITIVE_SHARE = Interval(low=_TINY, high=1)
_COUNT = Interval(low=1)
_SEVERAL = Interval(low=2)

_MARKET = ("market",)
_C51 = {"value_head": ("c51",)}
_PER = {"use_per": (True,)}
_ENSEMBLE = {"use_ensemble": (True,)}


def _range(
    name: str,
    bounds: tuple[float, float],
    default: float,
    allowed: Interval,
    text: str,
    **more: Any,
) -> Dimension:
    return Dimension(
        name=name,
        type="int" if isinstance(default, int) else "float",
        low=bounds[0],
        high=bounds[1],
        default=default,
        allowed=allowed,
        description=text,
        **more,
    )


def _choice(name: str, choices: tuple[Value, ...], default: Value, text: str) -> Dimension:
    return Dimension(
        name=name, type="categorical", choices=choices, default=default, description=text
    )


def _switch(name: str, default: bool, text: str) -> Dimension:
    return _choice(name, (False, True), default, text)


# fmt: off
RAINBOW = Space(dimensions=(
    _range("learning_rate", (1e-5, 3e-4), 1e-4, _POSITIVE, "Adam's step size", log=True),
    _range("batch_size", (64, 160), 128, _COUNT, "Transitions in one update"),
    _range("gamma", (0.95, 0.99), 0.97, _SHARE, "Discount for each step"),
    _range("buffer_size", (50_000, 100_000), 100_000, _COUNT,
           "Transitions that replay remembers", log=True),
    _range("hold_penalty_weight", (1.0, 2.0), 1.0, _NOT_NEGATIVE,
           "Training reward lost for each bar spent flat, in units of 0.005", tasks=_MARKET),
    _range("max_position_absolute", (4, 8), 4, _COUNT,
           "Position limit, in quarters of equity", tasks=_MARKET),
    _range("huber_delta", (10.0, 40.0), 20.0, _POSITIVE, "Huber threshold, in reward units",
           log=True, active_when={"value_head": ("scalar",)}),
    _range("entropy_coefficient", (0.0, 0.1), 0.0, _NOT_NEGATIVE,
           "Temperature c of the soft target, which adds c times the entropy; 0 is argmax"),
    _range("transaction_cost_multiplier", (0.5, 2.0), 1.0, _NOT_NEGATIVE,
           "Scales costs in the training reward, never in a score", tasks=_MARKET),
    _range("per_alpha", (0.4, 0.8), 0.6, _SHARE,
           "Exponent that turns a TD error into a priority", active_when=_PER),
    _range("per_beta_start", (0.2, 0.6), 0.4, _SHARE,
           "First exponent of the importance weights, annealed to 1", active_when=_PER),
    _range("v_min", (-3.0, -1.0), -2.0, Interval(),
           "Low end of the support, in units of the task's value scale", active_when=_C51),
    _range("v_max", (1.0, 3.0), 2.0, Interval(),
           "High end of the support, in units of the task's value scale", active_when=_C51),
    _range("noisy_sigma_init", (0.1, 1.0), 0.5, _NOT_NEGATIVE,
           "First scale of the factorised Gaussian noise",
           log=True, active_when={"use_noisy_nets": (True,)}),
    _range("dueling_hidden_dim", (128, 512), 128, _COUNT, "Hidden width of each stream", step=128),
    _range("n_steps", (1, 5), 3, Interval(low=1, high=100), "Length of the multi-step return"),
    _range("num_atoms", (51, 201), 51, _SEVERAL, "Atoms in the support",
           step=50, active_when=_C51),
    _range("kelly_fraction", (0.1, 1.0), 0.5, _POSITIVE,
           "Share of the Kelly size that is taken", log=True, tasks=_MARKET),
    _range("kelly_floor", (0.25, 1.0), 1.0, _SHARE,
           "Least share of the limit that sizing keeps; 1 turns sizing off", tasks=_MARKET),
    _range("kelly_window", (100, 1000), 250, _SEVERAL, "Bars behind the Kelly estimate",
           log=True, tasks=_MARKET),
    _range("kelly_min_trades", (10, 50), 20, _NOT_NEGATIVE,
           "Trades in the window before the estimate counts", tasks=_MARKET),
    _switch("use_ensemble", False, "Several heads on one encoder"),
    _range("ensemble_size", (3, 10), 3, _SEVERAL, "Heads in the ensemble", active_when=_ENSEMBLE),
    _range("ensemble_bootstrap", (0.5, 1.0), 0.8, _POSITIVE_SHARE,
           "Chance that a head trains on a given transition", active_when=_ENSEMBLE),
    _range("ensemble_optimism", (0.0, 1.0), 0.1, _NOT_NEGATIVE,
           "Explores on the heads' mean plus this many deviations", active_when=_ENSEMBLE),
    _range("ensemble_caution", (0.0, 1.0), 0.0, _NOT_NEGATIVE,
           "Is scored and deployed on the heads' mean less this many deviations",
           active_when=_ENSEMBLE),
    _range("warmup_ratio", (0.0, 0.2), 0.0, _SHARE,
           "Share of the updates over which the learning rate ramps up"),
    _range("curiosity_weight", (0.0, 0.5), 0.0, _NOT_NEGATIVE,
           "Intrinsic reward from a forward model's normalised error; 0 builds no model", step=0.1),
    _range("tau", (0.001, 0.05), 0.005, _POSITIVE_SHARE,
           "Rate of the soft target update; a hard one copies every 1 / tau updates", log=True),
    _choice("value_head", ("scalar", "c51", "qr"), "scalar",
            "Expected value, categorical distribution or quantile regression"),
    _range("num_quantiles", (16, 64), 32, _COUNT, "Quantiles of the return",
           step=16, active_when={"value_head": ("qr",)}),
    _switch("use_dueling", True, "Separate value and advantage streams"),
    _switch("use_per", True, "Prioritised replay; off is uniform"),
    _switch("use_noisy_nets", True, "Noisy weights; off is annealed epsilon-greedy"),
    _range("hindsight_ratio", (0.0, 1.0), 0.0, _SHARE,
           "Share of each batch that takes another action and its true outcome",
           step=0.25, tasks=_MARKET),
    _range("gae_lambda", (0.5, 1.0), 1.0, _SHARE,
           "Mixes the 1- to n-step targets; 1 is the plain n-step target",
           active_when={"n_steps": Interval(low=2)}),
    _choice("encoder", ("mlp", "residual", "attention"), "mlp",
            "Two plain layers, the same with a skip, or attention over the recent bars first"),
    _choice("norm_type", ("none", "layer", "rms"), "none", "Normalisation in the encoder"),
    _switch("spectral_norm", False, "Spectral normalisation of the encoder's last layer"),
))
# fmt: on
