"""Workers go equally to owners, and then by priority."""

import heapq
import random
from collections import Counter

import pytest

from hpo.controller.sharing import Claimant, Shares
from hpo.schemas.access import Actor
from hpo.service.studies import Studies
from tests.support.product import toy_study, trainer

ANNS = [Claimant(1, None, "ann", 3), Claimant(2, None, "ann", 1)]
BOBS = Claimant(3, None, "bob", 100)


@pytest.mark.parametrize("workers", [1, 2, 3, 8, 13])
def test_time_is_shared_by_owner_and_then_by_priority_whatever_a_trial_takes(workers):
    shares, rng, running, used, now = Shares(), random.Random(0), [], Counter(), 0.0
    for _ in range(4_000):
        while len(running) < workers:
            chosen = shares.choose([*ANNS, BOBS], [each for _, each in running], workers)
            shares.serve(chosen)
            heapq.heappush(running, (now + rng.uniform(1, 2) * chosen.study_id, chosen))
        seconds, now = running[0][0] - now, running[0][0]
        for _, each in running:
            shares.charge(each, seconds)
            used[each.study_id] += seconds
        heapq.heappop(running)
    got = [used[each] / used.total() for each in (1, 2, 3)]
    assert got == pytest.approx([3 / 8, 1 / 8, 1 / 2], abs=0.03)


def test_a_trial_gives_way_only_to_a_newcomer_or_to_someone_a_whole_worker_short():
    shares, (high, low) = Shares(), ANNS
    shares.serve(shares.choose([high], [], 4))
    assert shares.outranked(high, [low], [high] * 4, 4)
    shares.serve(low)
    assert shares.outranked(high, [high, low], [high] * 4, 4)
    assert not shares.outranked(high, [high, low], [high] * 3 + [low], 4)
    assert shares.outranked(low, [high, low], [high, high, low, low], 4)
    assert shares.outranked(high, [BOBS], [high] * 3 + [low], 4)


def test_one_owners_many_studies_do_not_crowd_out_anothers(on_postgres):
    task, local = {"kind": "command", "command": trainer(pause=0.02)}, on_postgres.local()
    names = {"first": ("ann", 1), "second": ("ann", 1), "third": ("ann", 1), "bobs": ("bob", 1)}
    for name, (owner, priority) in [*names.items(), ("first", ("ann", 6))]:
        spec = toy_study(name, task, 24 if name == "bobs" else 500, search={"pruner": "none"})
        acting = Studies(local.context.acting_as(Actor(owner, "write")))
        acting.submit_file(on_postgres.write(spec | {"priority": priority}))
    on_postgres.drive(lambda: local.study("bobs").state == "finished")
    first, second, third = (local.study(name).trials.total for name in list(names)[:3])
    assert 14 <= first + second + third <= 36 and first > second + third >= 2
