"""Turns windows of transitions into multi-step returns that stop at an episode's end."""

from typing import NamedTuple

import torch
from torch import Tensor

from trials.replay.ring import Windows


class Lookahead(NamedTuple):
    """Holds, for each of M horizons, the return so far, and where and how much to bootstrap."""

    reward: Tensor  # [M, B, 1]
    discount: Tensor  # [M, B, 1]
    next_state: Tensor  # [M, B, state size]


class Distinct(NamedTuple):
    """Leaves out the next states that are known to repeat, and restores their results."""

    rows: Tensor | None = None
    places: Tensor | None = None

    def pick(self, states: Tensor) -> Tensor:
        return states if self.rows is None else states.index_select(0, self.rows)

    def spread(self, results: Tensor) -> Tensor:
        """Takes the `results` of the picked states, along its second axis."""
        return results if self.places is None else results.index_select(1, self.places)


class Horizons:
    def __init__(self, *, n_steps: int, gamma: float, mixing: float, device: torch.device) -> None:
        """Weights the horizons by `mixing`, which is GAE's lambda.

        At 1 only the longest horizon has weight, so M is 1.
        """
        self._n_steps, self._gamma = n_steps, gamma
        shares = [(1 - mixing) * mixing**k for k in range(n_steps - 1)] + [mixing ** (n_steps - 1)]
        self._first = n_steps - 1 if mixing == 1 else 0
        mixture = torch.tensor(shares[self._first :], dtype=torch.float32, device=device)
        self.mixture = mixture.view(1, -1, 1, 1)
        self._powers = (gamma ** torch.arange(n_steps + 1.0, device=device)).view(-1, 1, 1)

    def distinct(self, batch_size: int, short: int) -> Distinct:
        """The first `short` samples of a batch are one step long, and so alike at every horizon."""
        count = self.mixture.numel()
        if count == 1 or not short:
            return Distinct()
        firsts = torch.arange(count * batch_size).view(count, batch_size)
        firsts[:, :short] = torch.arange(short)
        return Distinct(
            *(each.to(self.mixture.device) for each in firsts.view(-1).unique(return_inverse=True))
        )

    def __call__(self, windows: Windows) -> Lookahead:
        if self._n_steps == 1:
            discount = (windows.terminated - 1) * -self._gamma
            return Lookahead(windows.reward, discount, windows.next_state)
        reached = torch.cat(
            [torch.ones_like(windows.reward[:1]), windows.continues[:-1].cumprod(0)]
        )
        reward = (windows.reward * reached * self._powers[:-1]).cumsum(0)[self._first :]
        length = reached.cumsum(0)[self._first :].long()
        last = length - 1
        discount = self._powers.take(length) * (windows.terminated.gather(0, last) - 1).neg_()
        next_state = windows.next_state.gather(0, last.expand(-1, -1, windows.state.shape[2]))
        return Lookahead(reward, discount, next_state)
