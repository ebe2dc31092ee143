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


class Horizons:
    def __init__(self, *, n_steps: int, gamma: float, mixing: float, device: torch.device) -> None:
        """Weights the horizons by `mixing`, which is GAE's lambda.

        At 1 only the longest horizon has weight, so M is 1.
        """
        self._n_steps, self._gamma = n_steps, gamma
        shares = [(1 - mixing) * mixing**k for k in range(n_steps - 1)] + [mixing ** (n_steps - 1)]
        self._first = n_steps - 1 if mixing == 1 else 0
        self.mixture = torch.tensor(shares[self._first :], device=device).view(1, -1, 1, 1)
        self._powers = (gamma ** torch.arange(n_steps + 1.0, device=device)).view(-1, 1, 1)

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
