"""Computes a rollout's value targets and advantages, by GAE or V-trace.

A rollout is [steps, envs]. Nothing crosses an episode's end: a terminated step has no future,
and a truncated one has the value of the state that it reached.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Truncation(NamedTuple):
    """Marks episodes that were cut short, as by a time limit. Both fields are [steps, envs]."""

    flags: Tensor
    values: Tensor
    """The values of the states that the flagged steps reached, before the reset."""


class Estimates(NamedTuple):
    """Holds value targets and advantages. Both are [steps, envs], and carry no gradient."""

    targets: Tensor
    advantages: Tensor


@torch.no_grad()
def gae(
    *,
    rewards: Tensor,
    values: Tensor,
    bootstrap: Tensor,
    terminated: Tensor,
    gamma: float | Tensor,
    lam: float,
    truncation: Truncation | None = None,
) -> Estimates:
    """Returns targets and advantages by generalised advantage estimation (Schulman et al. 2016).

    `rewards`, `values` and `terminated` are [steps, envs], as `gamma` may be. `bootstrap` is
    [envs], the value of the state after the last step.
    """
    rollout = _Rollout(rewards, values, bootstrap, terminated, gamma, truncation)
    advantages = _accumulate(rollout.errors(), rollout.carry * lam)
    return Estimates(values + advantages, advantages)


@torch.no_grad()
def vtrace(
    *,
    rewards: Tensor,
    values: Tensor,
    bootstrap: Tensor,
    terminated: Tensor,
    behaviour_log_probs: Tensor,
    target_log_probs: Tensor,
    gamma: float | Tensor,
    rho_bar: float = 1.0,
    c_bar: float = 1.0,
    truncation: Truncation | None = None,
) -> Estimates:
    """Returns V-trace's estimates (Espeholt et al. 2018). On-policy, it is `gae` with `lam` 1.

    The log-probabilities are those of the actions taken, [steps, envs]; the rest is as in `gae`.
    As in the paper, a terminal last row does not bootstrap. To have it do so, as thrust-rl 0.3
    does, clear that row of `terminated`.
    """
    rollout = _Rollout(rewards, values, bootstrap, terminated, gamma, truncation)
    _check(
        rewards.shape, behaviour_log_probs=behaviour_log_probs, target_log_probs=target_log_probs
    )
    ratios = (target_log_probs - behaviour_log_probs).exp()
    rhos, errors = ratios.clamp(max=rho_bar), rollout.errors()
    corrections = _accumulate(rhos * errors, rollout.carry * ratios.clamp(max=c_bar))
    later = _shifted(corrections, torch.zeros_like(bootstrap))
    return Estimates(values + corrections, rhos * torch.addcmul(errors, rollout.carry, later))


class _Rollout:
    def __init__(
        self,
        rewards: Tensor,
        values: Tensor,
        bootstrap: Tensor,
        terminated: Tensor,
        gamma: float | Tensor,
        truncation: Truncation | None,
    ) -> None:
        if rewards.dim() != 2:
            raise ValueError(
                f"rewards has the shape {list(rewards.shape)}. Give it as [steps, envs]; for one "
                "environment, that is rewards[:, None]."
            )
        _check(rewards.shape, values=values, terminated=terminated)
        _check(rewards.shape[1:], bootstrap=bootstrap)
        if isinstance(gamma, Tensor) and gamma.dim():
            _check(rewards.shape, gamma=gamma)
        self._rewards, self._values = rewards, values
        self._next_values = _shifted(values, bootstrap)
        self._discounts = self.carry = gamma * (1 - terminated.to(values.dtype))
        """How much of the next step's correction reaches this one."""
        if truncation is not None:
            named = {f"truncation.{name}": each for name, each in truncation._asdict().items()}
            _check(rewards.shape, **named)
            cut = truncation.flags.bool()
            self._next_values = torch.where(cut, truncation.values, self._next_values)
            self.carry = self._discounts * ~cut

    def errors(self) -> Tensor:
        return torch.addcmul(self._rewards - self._values, self._discounts, self._next_values)


def _check(shape: torch.Size, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.shape != shape:
            raise ValueError(
                f"{name} has the shape {list(tensor.shape)}, which does not fit rewards. Give it "
                f"as {list(shape)}."
            )


def _shifted(rows: Tensor, last: Tensor) -> Tensor:
    return torch.cat([rows, last[None]])[1:]


def _accumulate(terms: Tensor, carry: Tensor) -> Tensor:
    """Returns `total`, where total[t] = terms[t] + carry[t] * total[t + 1]."""
    total = terms.clone()
    for step in reversed(range(len(total) - 1)):
        total[step].addcmul_(carry[step], total[step + 1])
    return total
