"""Configurations that between them take every branch of every agent's steps."""

_HEADS = [{"value_head": head} for head in ("scalar", "c51", "qr")]
_PLAIN = {"use_dueling": False, "use_per": False, "use_noisy_nets": False, "n_steps": 1}
_RICH = {
    "use_ensemble": True,
    "curiosity_weight": 0.2,
    "entropy_coefficient": 0.05,
    "gae_lambda": 0.7,
    "warmup_ratio": 0.1,
}
_ENCODERS = [
    {"encoder": "residual", "norm_type": "layer"},
    {"encoder": "attention", "norm_type": "rms"},
    {"spectral_norm": True},
]
_PPO = [
    {"distributional_vf_clip_mode": "none", "normalize_returns": False},
    {"distributional_vf_clip_mode": "mean_and_variance", "normalize_advantages": False},
    {"advantage": "vtrace", "entropy_coefficient": 0.0},
]

VARIANTS = [
    *(("rainbow", head, {}) for head in _HEADS),
    *(
        ("rainbow", head | _PLAIN | {"hindsight_ratio": 0.0}, {"target_update": "hard"})
        for head in _HEADS
    ),
    *(
        ("rainbow", head | _RICH | encoder, {})
        for head, encoder in zip(_HEADS, _ENCODERS, strict=True)
    ),
    *(
        ("rainbow", head | _RICH | encoder, {"precision": "bf16"})
        for head, encoder in zip(_HEADS, _ENCODERS[::-1], strict=True)
    ),
    ("ppo", {}, {}),
    ("ppo", {}, {"precision": "bf16"}),
    *(("ppo", options | encoder, {}) for options, encoder in zip(_PPO, _ENCODERS, strict=True)),
    ("impala", {}, {}),
    ("impala", {"off_policy_correction": "none", **_ENCODERS[1]}, {"precision": "bf16"}),
]
