"""Draws from replay, keeps its priorities, and sums its windows into returns."""

import numpy as np
import torch
from torch import Generator, Tensor

from trials.rl.kernels.kernel import (
    ZERO,
    AnyCube,
    AnyMatrix,
    Cube,
    Indices,
    Matrix,
    Vector,
    helper,
    kernel,
)
from trials.rl.replay import (
    LEAST_ERROR,
    Horizons,
    Lookahead,
    PrioritisedSampler,
    UniformSampler,
    Windows,
)


@kernel
def _draw_evenly(
    shares: Vector, count: Indices, capacity: int, unfinished: int, rows: Indices
) -> None:
    newest = count[0] - unfinished
    usable = np.float32(min(newest, capacity - unfinished))
    for at in range(len(rows)):
        rows[at] = (newest - 1 - int(shares[at] * usable)) % capacity


@kernel
def _draw_by_priority(
    shares: Vector, blocks: Matrix, sums: Vector, beta: Vector, rows: Indices, weights: Vector
) -> None:
    ends, total, least = np.empty(len(sums)), 0.0, np.float32(np.inf)
    for block in range(len(sums)):
        ends[block] = total = total + sums[block]
    for at in range(len(rows)):
        point, block, span = shares[at] * total, 0, len(sums)
        while span > 1:
            half = span // 2
            block += half * (ends[block + half - 1] <= point)
            span -= half
        rest, found = max(0.0, point - (ends[block] - sums[block])), 0
        for leaf in range(blocks.shape[1]):
            # Rounding may leave a rest past the block's end, but must never pick an empty leaf.
            found = leaf if (rest >= 0) & (blocks[block, leaf] > 0) else found
            rest -= blocks[block, leaf]
        rows[at], weights[at] = block * blocks.shape[1] + found, blocks[block, found]
        least = min(least, weights[at])
    for at in range(len(rows)):
        weights[at] = (least / weights[at]) ** beta[0]


@helper
def _set(blocks: Matrix, sums: Vector, row: int, priority: float) -> None:
    block, total = row // blocks.shape[1], ZERO
    blocks[block, row % blocks.shape[1]] = priority
    for leaf in range(blocks.shape[1]):
        total += blocks[block, leaf]
    sums[block] = total


@kernel
def _note_errors(
    rows: Indices, errors: AnyMatrix, alpha: float, blocks: Matrix, sums: Vector, highest: Vector
) -> None:
    for at in range(len(rows)):
        error = ZERO
        for head in range(len(errors)):
            error += abs(errors[head, at])
        priority = (error / np.float32(len(errors)) + np.float32(LEAST_ERROR)) ** alpha
        highest[0] = max(highest[0], priority)
        _set(blocks, sums, rows[at], priority)


@kernel
def _note_added(
    written: Indices,
    count: Indices,
    capacity: int,
    unfinished: int,
    blocks: Matrix,
    sums: Vector,
    highest: Vector,
) -> None:
    priority = highest[0] if count[0] > unfinished else ZERO
    for row in written:
        _set(blocks, sums, row, ZERO)
        _set(blocks, sums, (row - unfinished) % capacity, priority)


@kernel
def _look_ahead(
    next_states: AnyCube,
    rewards: AnyCube,
    terminated: AnyCube,
    continues: AnyCube,
    gamma: float,
    returns: Cube,
    discounts: Cube,
    lasts: Cube,
) -> None:
    """Writes the longest horizons, as many as `returns` has room for."""
    skipped = len(rewards) - len(returns)
    for sample in range(rewards.shape[1]):
        last = 0
        total, discount = rewards[0, sample, 0], gamma
        for step in range(len(rewards)):
            if step == last + 1 and continues[last, sample, 0] != 0:
                last = step
                total += discount * rewards[step, sample, 0]
                discount *= gamma
            if step >= skipped:
                horizon = step - skipped
                returns[horizon, sample, 0] = total
                discounts[horizon, sample, 0] = discount * (1 - terminated[last, sample, 0])
                for at in range(lasts.shape[2]):
                    lasts[horizon, sample, at] = next_states[last, sample, at]


class CompiledUniformSampler(UniformSampler):
    def sample(self, generator: Generator, beta: Tensor) -> tuple[Tensor, Tensor]:
        ring, rows = self._ring, torch.empty(len(self._shares), dtype=torch.long)
        shares = self._shares.uniform_(generator=generator)
        _draw_evenly(shares, ring.count, ring.capacity, ring.unfinished, rows)
        return rows, self._weights


class CompiledPrioritisedSampler(PrioritisedSampler):
    def added(self, written: Tensor) -> None:
        ring, tree = self._ring, self._tree
        _note_added(
            written,
            ring.count,
            ring.capacity,
            ring.unfinished,
            tree.blocks,
            tree.sums,
            self._highest,
        )

    def sample(self, generator: Generator, beta: Tensor) -> tuple[Tensor, Tensor]:
        shares, tree = self._shares.uniform_(generator=generator), self._tree
        rows, weights = torch.empty(len(shares), dtype=torch.long), torch.empty_like(shares)
        _draw_by_priority(shares, tree.blocks, tree.sums, beta, rows, weights)
        return rows, weights

    def learnt(self, rows: Tensor, errors: Tensor) -> None:
        tree = self._tree
        _note_errors(rows, errors, self._alpha, tree.blocks, tree.sums, self._highest)


class CompiledHorizons(Horizons):
    def __call__(self, windows: Windows) -> Lookahead:
        if self._n_steps == 1:
            return super().__call__(windows)
        shape = self.mixture.numel(), windows.reward.shape[1]
        found = Lookahead(*(torch.empty(*shape, size) for size in (1, 1, windows.state.shape[2])))
        given = windows.next_state, windows.reward, windows.terminated, windows.continues
        _look_ahead(*given, self._gamma, *found)
        return found
