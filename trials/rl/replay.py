"""Stores transitions, samples them, and turns them into multi-step returns."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

# Keeps a point strictly inside a total despite rounding, so it never lands on an empty leaf.
_INSIDE = 1 - 1e-6
LEAST_ERROR = 1e-3


class Windows(NamedTuple):
    """Holds B runs of n consecutive transitions, each from one environment.

    The fields are views of one [n, B, fields] tensor.
    """

    state: Tensor  # [n, B, state size]
    next_state: Tensor  # [n, B, state size]
    action: Tensor  # [n, B, 1], like the three below
    reward: Tensor
    terminated: Tensor
    continues: Tensor
    head_mask: Tensor  # [n, B, heads]


class Ring:
    def __init__(
        self,
        *,
        capacity: int,
        envs: int,
        n_steps: int,
        state_size: int,
        heads: int,
        device: torch.device,
    ) -> None:
        self.envs = envs
        self.capacity = max(capacity // envs, n_steps) * envs
        self.unfinished = (n_steps - 1) * envs
        """Counts the newest rows, whose n-step windows are not yet whole."""
        self._fields = [state_size, state_size, 1, 1, 1, 1, heads]
        self.rows = torch.zeros(self.capacity, sum(self._fields), device=device)
        self.count = torch.zeros((), dtype=torch.long, device=device)
        self._envs = torch.arange(envs, device=device)
        self._offsets = torch.arange(n_steps, device=device).unsqueeze(1) * envs

    def add(self, *fields: Tensor) -> Tensor:
        """Stores a step, given in the order of `Windows`; returns the rows that it took."""
        written = (self._envs + self.count).remainder_(self.capacity)
        self.rows.index_copy_(0, written, torch.column_stack(fields))
        self.count.add_(self.envs)
        return written

    def windows(self, firsts: Tensor) -> Windows:
        rows = (firsts + self._offsets).remainder_(self.capacity)
        copied = self.rows.index_select(0, rows.view(-1)).view(*rows.shape, -1)
        return Windows(*copied.split_with_sizes(self._fields, dim=2))

    def largest_reward(self) -> Tensor:
        return Windows(*self.rows.split_with_sizes(self._fields, dim=1)).reward.abs().max()

    def tensors(self) -> dict[str, Tensor]:
        return {"rows": self.rows, "count": self.count}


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


class SumTree:
    def __init__(self, capacity: int, device: torch.device) -> None:
        # A draw scans the top once, but a block for every sample: so blocks are the shorter.
        self._width = max(2, round(math.sqrt(capacity / 64)))
        blocks = -(-capacity // self._width)
        self.blocks = torch.zeros(blocks, self._width, device=device)
        self.leaves = self.blocks.view(-1)
        self.sums = torch.zeros(blocks, device=device)

    def set(self, indices: Tensor, priorities: Tensor) -> None:
        """Writes leaves. A GPU does so in no fixed order, so a repeated index needs one value."""
        self.leaves.index_copy_(0, indices, priorities)
        blocks = indices.div(self._width, rounding_mode="floor")
        self.sums.index_copy_(0, blocks, self.blocks.index_select(0, blocks).sum(1))

    def find(self, shares: Tensor) -> Tensor:
        """Returns the leaf at each share of the total, shaped [B]. `shares` is [B], in [0, 1)."""
        ends = self.sums.cumsum(0, dtype=torch.float64)
        points = shares * ends[-1:]
        blocks = torch.searchsorted(ends, points, right=True).clamp_(max=len(ends) - 1)
        before_end = (ends.index_select(0, blocks) - points).float().unsqueeze(1)
        within = self.blocks.index_select(0, blocks).cumsum(1)
        total = within[:, -1:]
        rest = torch.minimum((total - before_end).clamp_(min=0), total * _INSIDE)
        leaves = torch.searchsorted(within, rest, right=True).squeeze(1)
        return leaves.clamp_(max=self._width - 1).add_(blocks, alpha=self._width)


class UniformSampler:
    def __init__(self, ring: Ring, batch_size: int) -> None:
        self._ring = ring
        self._shares = torch.zeros(batch_size, device=ring.rows.device)
        self._weights = torch.ones_like(self._shares)

    def added(self, written: Tensor) -> None:
        """Takes note of `written`, the rows of the step that was just stored."""

    def sample(self, generator: Generator, beta: Tensor) -> tuple[Tensor, Tensor]:
        """Returns rows whose windows are whole, and their importance weights. Both are [B]."""
        ring = self._ring
        newest = ring.count - ring.unfinished
        usable = newest.clamp(max=ring.capacity - ring.unfinished)
        age = (self._shares.uniform_(generator=generator) * usable).long()
        return (newest - 1 - age).remainder_(ring.capacity), self._weights

    def learnt(self, rows: Tensor, errors: Tensor) -> None:
        """Takes note of the TD errors of the rows last sampled. `errors` is [heads, B]."""

    def tensors(self) -> dict[str, Tensor]:
        return {}


class PrioritisedSampler(UniformSampler):
    """Draws in proportion to |TD error| ** alpha (Schaul et al. 2016)."""

    def __init__(self, ring: Ring, batch_size: int, alpha: float) -> None:
        super().__init__(ring, batch_size)
        self._alpha = alpha
        self._tree = SumTree(ring.capacity, ring.rows.device)
        self._highest = self._shares.new_ones(())
        self._zeros = self._shares.new_zeros(ring.envs)
        self._places = torch.arange(batch_size, device=ring.rows.device)
        self._last_place = self._places.new_zeros(len(self._tree.leaves))

    def added(self, written: Tensor) -> None:
        ring, highest = self._ring, self._highest.expand(len(written))
        if not ring.unfinished:
            self._tree.set(written, highest)
            return
        # A row can be drawn only once the rest of its window has been written.
        ready = (written - ring.unfinished).remainder_(ring.capacity)
        priorities = torch.cat([self._zeros, highest * (ring.count > ring.unfinished)])
        self._tree.set(torch.cat([written, ready]), priorities)

    def sample(self, generator: Generator, beta: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._tree.find(self._shares.uniform_(generator=generator))
        priorities = self._tree.leaves.index_select(0, rows)
        return rows, (priorities.min() / priorities).pow_(beta)

    def learnt(self, rows: Tensor, errors: Tensor) -> None:
        priorities = errors.abs().mean(0).add_(LEAST_ERROR).pow_(self._alpha)
        torch.maximum(self._highest, priorities.max(), out=self._highest)
        # A row that was drawn twice gets its last priority, whichever write lands last.
        places = self._places[: len(rows)]
        self._last_place.scatter_reduce_(0, rows, places, "amax", include_self=False)
        self._tree.set(rows, priorities.index_select(0, self._last_place.index_select(0, rows)))

    def tensors(self) -> dict[str, Tensor]:
        return {"leaves": self._tree.leaves, "sums": self._tree.sums, "highest": self._highest}
