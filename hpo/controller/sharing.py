"""Decides who gets the next worker: owners share equally, and then their studies by priority."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

# A party that could not use its share for a while makes up for this many seconds at most.
_MOST_CREDIT = 600.0


class Claimant(NamedTuple):
    study_id: int
    sweep_id: int | None
    owner: str
    priority: float

    @property
    def tenant(self) -> tuple[str, int]:
        """A tenant gets one share of its owner's workers. It is a study, or a whole sweep."""
        return ("study", self.study_id) if self.sweep_id is None else ("sweep", self.sweep_id)


class _Level:
    """Shares workers among parties, each in proportion to its weight.

    Everyone first gets the whole workers of their share. The rest go by the time that each party
    has had, which is what makes priorities count where there are few workers.
    """

    def __init__(self) -> None:
        self.used: dict[Hashable, float] = {}
        self.turns: dict[Hashable, int] = {}

    def keep(self, present: set[Hashable]) -> None:
        self.used = {party: used for party, used in self.used.items() if party in present}
        self.turns = {party: turn for party, turn in self.turns.items() if party in present}

    def choose(
        self, wanting: Mapping[Hashable, float], held: Mapping[Hashable, int], workers: float
    ) -> Hashable:
        known = [self.used[party] for party in (*wanting, *held) if party in self.used]
        first, last = min(known, default=0.0), max(known, default=0.0)
        for party, weight in wanting.items():
            self.used[party] = max(self.used.get(party, first), last - _MOST_CREDIT / weight)
        free = workers - sum(count for party, count in held.items() if party not in wanting)
        total = sum(wanting.values())

        def claim(party: Hashable) -> tuple[float, ...]:
            share, has = free * wanting[party] / total, held.get(party, 0)
            if party not in self.turns:
                return 0, -wanting[party]
            if has < math.floor(share):
                return 1, has / share, self.turns[party]
            return 2 + (has >= share), self.used[party], self.turns[party]

        return min(wanting, key=claim)


class Shares:
    def __init__(self) -> None:
        self._owners, self._tenants = _Level(), _Level()
        self._turn = 0

    def keep(self, present: Iterable[Claimant]) -> None:
        """Forgets whoever has no study left to run."""
        present = list(present)
        self._owners.keep({each.owner for each in present})
        self._tenants.keep({each.tenant for each in present})

    def serve(self, claimant: Claimant) -> None:
        self._turn += 1
        self._owners.turns[claimant.owner] = self._tenants.turns[claimant.tenant] = self._turn

    def charge(self, claimant: Claimant, seconds: float) -> None:
        for level, party, weight in (
            (self._owners, claimant.owner, 1.0),
            (self._tenants, claimant.tenant, claimant.priority),
        ):
            if party in level.used:
                level.used[party] += seconds / weight

    def choose(self, wanting: list[Claimant], holding: list[Claimant], workers: int) -> Claimant:
        """Returns who gets a free worker. `holding` has an entry for each busy one."""
        owners = Counter[Hashable](each.owner for each in holding)
        owner = self._owners.choose({each.owner: 1.0 for each in wanting}, owners, workers)
        own = [each for each in wanting if each.owner == owner]
        own.sort(key=lambda each: (-each.priority, each.study_id))
        weights: dict[Hashable, float] = {}
        for each in own:
            weights.setdefault(each.tenant, each.priority)
        held = Counter[Hashable](each.tenant for each in holding if each.owner == owner)
        share = max(owners[owner] + 1, workers // len(owners.keys() | {c.owner for c in wanting}))
        tenant = self._tenants.choose(weights, held, share)
        return next(each for each in own if each.tenant == tenant)

    def outranked(
        self, own: Claimant, wanting: list[Claimant], holding: list[Claimant], workers: int
    ) -> bool:
        """Says whether one of `own`'s workers should be freed now, in the middle of its trial.

        That is so for a newcomer, or for someone who is a whole worker short.
        """
        rest = list(holding)
        rest.remove(own)
        rival = self.choose([*wanting, own], rest, workers)
        if rival.owner != own.owner:
            held = Counter(each.owner for each in rest)
            return rival.owner not in self._owners.turns or held[rival.owner] < held[own.owner]
        if rival.tenant == own.tenant:
            return False
        has = Counter(each.tenant for each in rest)
        short = (has[rival.tenant] + 1) / rival.priority <= has[own.tenant] / own.priority
        return short or rival.tenant not in self._tenants.turns
