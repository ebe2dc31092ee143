"""Limits how far one PPO rollout moves the policy and a quantile critic."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import torch
from torch import Tensor

from trials.maths.distributions import quantile_loss

ClipMode: TypeAlias = Literal["none", "per_quantile", "mean_and_variance"]

_LEAST_VARIANCE = 1e-12


class ReturnScale(NamedTuple):
    """Converts between raw and normalised returns: `raw = mean + deviation * normalised`."""

    mean: Tensor | float = 0.0
    deviation: Tensor | float = 1.0

    def raw(self, normalised: Tensor) -> Tensor:
        return normalised * self.deviation + self.mean

    def normalised(self, raw: Tensor) -> Tensor:
        return (raw - self.mean) / self.deviation


def clipped_policy_loss(
    *, log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip_range: float
) -> Tensor:
    """Returns the negated clipped surrogate (Schulman et al. 2017). All tensors are [B]."""
    assert log_probs.shape == old_log_probs.shape == advantages.shape
    ratios = (log_probs - old_log_probs).exp()
    held = ratios.clamp(1 - clip_range, 1 + clip_range)
    return -torch.minimum(ratios * advantages, held * advantages)


def clip_quantiles(
    *,
    quantiles: Tensor,
    old_quantiles: Tensor | None,
    clip_range: float,
    mode: ClipMode = "per_quantile",
    spread_factor: float = 2.0,
    scale: ReturnScale | None = None,
    old_scale: ReturnScale | None = None,
) -> Tensor:
    """Holds a critic's quantiles near those that the rollout stored. Both are [B, N].

    `per_quantile` keeps each within `clip_range` of its own old value. `mean_and_variance` keeps
    their mean within it, and their deviation within `spread_factor` times the old one.
    `clip_range` is a raw return: `scale` says how `quantiles` and the result are normalised, and
    `old_scale` how `old_quantiles` were when they were stored.
    """
    if mode not in get_args(ClipMode):
        raise ValueError(f"mode is {mode!r}. Use one of: {', '.join(get_args(ClipMode))}.")
    if mode == "none":
        return quantiles
    if old_quantiles is None:
        raise ValueError(
            f"mode {mode!r} needs the quantiles that the rollout stored, and old_quantiles is "
            "None. Store them, or use the mode 'none'."
        )
    if quantiles.dim() != 2 or old_quantiles.shape != quantiles.shape:
        raise ValueError(
            f"quantiles has the shape {list(quantiles.shape)} and old_quantiles "
            f"{list(old_quantiles.shape)}. Give both as [batch, quantiles]."
        )
    if not clip_range >= 0:
        raise ValueError(f"clip_range is {clip_range}. Use 0 or more.")
    new = scale.raw(quantiles) if scale else quantiles
    old = old_scale.raw(old_quantiles.detach()) if old_scale else old_quantiles.detach()
    if mode == "per_quantile":
        held = new.clamp(old - clip_range, old + clip_range)
    else:
        mean, old_mean = new.mean(1, keepdim=True), old.mean(1, keepdim=True)
        variance = (new - mean).square().mean(1, keepdim=True) + _LEAST_VARIANCE
        old_variance = (old - old_mean).square().mean(1, keepdim=True) + _LEAST_VARIANCE
        shrink = (spread_factor * (old_variance / variance).sqrt()).clamp(max=1)
        held = mean.clamp(old_mean - clip_range, old_mean + clip_range) + (new - mean) * shrink
    return scale.normalised(held) if scale else held


def clipped_quantile_loss(
    *, quantiles: Tensor, clipped: Tensor, taus: Tensor, targets: Tensor, kappa: float = 1.0
) -> Tensor:
    """Returns the larger of the losses of `quantiles` and `clipped` for each sample, shaped [B].

    `quantiles` and `clipped` are [B, N], `taus` is [N] and `targets` is [B, M].
    """
    loss = quantile_loss(quantiles=quantiles, taus=taus, targets=targets, kappa=kappa)
    if clipped is quantiles:
        return loss
    return loss.maximum(quantile_loss(quantiles=clipped, taus=taus, targets=targets, kappa=kappa))
