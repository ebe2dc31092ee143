"""Keeps the weights of the epochs that may yet count as a trial's score.

Most epochs are scored on a sample of the validation. One of those stays on the list until it has
been scored on all of it, or until an epoch that was has beaten it. So a complete trial's best score
is always a whole one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from trials.common.contract import Epoch, Message
from trials.common.objectives import Objectives

MOST_SAMPLED = 4
"""Each holds a copy of the weights. While scores rise, one epoch in five is scored whole."""


class Standing(Message):
    rank: tuple[float, float]
    number: int = 0
    sampled: Epoch | None = None
    """The epoch as it was reported, if its score is only a sample's."""


@dataclass
class Shortlist:
    objectives: Objectives
    entries: list[tuple[Standing, Tensor]]
    """The best comes first, and only the last may have a whole score."""

    def add(self, epoch: Epoch, weights: Tensor, *, whole: bool) -> None:
        rank = self.objectives.rank(epoch) if math.isfinite(epoch.score) else (-1.0, 0.0)
        standing = Standing(rank=rank, number=epoch.epoch, sampled=None if whole else epoch)
        self.entries.append((standing, weights))
        self.entries.sort(key=lambda entry: (entry[0].rank, -entry[0].number), reverse=True)
        wholes = (at for at, (each, _) in enumerate(self.entries) if not each.sampled)
        del self.entries[next(wholes, len(self.entries)) + 1 :]

    def settle(self, most: int, rescore: Callable[[Epoch, Tensor], Epoch]) -> dict[int, Epoch]:
        """Has the leader scored whole until at most so many samples wait, and returns those."""
        settled = {}
        while sum(bool(each.sampled) for each, _ in self.entries) > most:
            leader, weights = self.entries.pop(0)
            assert leader.sampled is not None
            settled[leader.number] = rescore(leader.sampled, weights)
            self.add(settled[leader.number], weights, whole=True)
        return settled
