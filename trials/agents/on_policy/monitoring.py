"""Measures how PPO's updates are going. Nothing here changes what is learnt."""

from torch import Tensor

_LEAST_VARIANCE = 1e-12


def policy_movement(log_ratios: Tensor, clip_range: float) -> tuple[Tensor, Tensor]:
    """Returns Schulman's estimate of KL(old, new), and the share of ratios past the clip range."""
    change = log_ratios.expm1()
    return (change - log_ratios).mean(), change.abs_().gt_(clip_range).mean()


def explained_variance(*, values: Tensor, targets: Tensor) -> Tensor:
    """Returns 1 for a perfect critic, and 0 for one that is no better than a constant."""
    unexplained = (targets - values).var(correction=0)
    return 1 - unexplained / targets.var(correction=0).clamp(min=_LEAST_VARIANCE)
