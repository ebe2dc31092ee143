"""Provides the categorical projection and the quantile loss for return distributions."""

import torch
from torch import Tensor
from torch.nn import functional


def categorical_projection(*, atoms: Tensor, weights: Tensor, support: Tensor) -> Tensor:
    """Shares each atom's weight between the two support points around it, by closeness.

    `atoms` and `weights` are [..., M]. `support` is [..., N] and increasing, and the result is
    [..., N]. Atoms beyond the support count as its ends. The result is linear in `weights`, and is
    not renormalised.
    """
    assert atoms.shape == weights.shape
    gaps = support.diff(dim=-1)
    above = torch.cat([gaps, gaps[..., -1:]], -1).unsqueeze(-1)
    below = torch.cat([gaps[..., :1], gaps], -1).unsqueeze(-1)
    offset = atoms.clamp(support[..., :1], support[..., -1:]).unsqueeze(-2) - support.unsqueeze(-1)
    closeness = 1 - torch.where(offset >= 0, offset / above, -offset / below)
    return (closeness.clamp(min=0) * weights.unsqueeze(-2)).sum(-1)


def even_projection(
    *, atoms: Tensor, weights: Tensor, low: float, high: float, count: int
) -> Tensor:
    """Does `categorical_projection` onto `count` evenly spaced points, in O(M) and not O(M N)."""
    assert atoms.shape == weights.shape
    # A NaN must reach the loss as a NaN weight, and not become a wild index.
    place = ((atoms - low) * ((count - 1) / (high - low))).clamp_(0, count - 1)
    lower = place.long().clamp_(0, count - 2)
    upper_weight = weights * (place - lower)
    projected = weights.new_zeros((*weights.shape[:-1], count))
    projected.scatter_add_(-1, lower, weights - upper_weight)
    return projected.scatter_add_(-1, lower + 1, upper_weight)


def quantile_loss(*, quantiles: Tensor, taus: Tensor, targets: Tensor, kappa: float) -> Tensor:
    """Returns the quantile Huber loss, averaged over targets and summed over quantiles.

    `quantiles` is [..., N], `taus` is [..., N] or [N], `targets` is [..., M], and the result is
    [...]. A `kappa` of 0 gives the plain pinball loss. The Huber term is not divided by `kappa`.
    """
    assert quantiles.shape[:-1] == targets.shape[:-1]
    error = targets.detach().unsqueeze(-2) - quantiles.unsqueeze(-1)
    if kappa > 0:
        size = functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=kappa)
    else:
        size = error.abs()
    asymmetry = (taus.unsqueeze(-1) - (error < 0).to(error.dtype)).abs()
    return (asymmetry * size).mean(-1).sum(-1)
