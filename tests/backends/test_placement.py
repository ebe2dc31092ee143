"""Placement, against described inventories of GPUs."""

import threading
from collections import Counter
from dataclasses import replace

import pytest

from hpo.backends.gpu_health import HealthChecks
from hpo.backends.placement import Placement
from hpo.backends.protocol import Needs
from trials.common.gpus import Gpu, Inventory

BIG, SMALL = Gpu(0, "GPU-big", "big", 80e9), Gpu(1, "GPU-small", "small", 4e9)
NEEDS = Needs(device="auto", gpu_bytes=1e9)
ALONE = NEEDS.model_copy(update={"alone": True})


def filled(placement, needs):
    while placement.has_room(needs):
        placement.take(len(placement.slots), needs)
    assert len(placement.slots) == placement.capacity(needs)
    return Counter(slot.gpu and slot.gpu.name for slot in placement.slots.values())


@pytest.mark.parametrize(
    ("gpus", "cores", "cap", "changes", "expected"),
    [
        ([BIG, SMALL], 4, None, {}, {"big": 2, "small": 2}),
        ([BIG, SMALL], 64, None, {}, {"big": 16, "small": 3}),
        ([BIG, SMALL], 64, 4, {}, {"big": 4, "small": 3}),
        ([BIG, SMALL], 64, 4, {"trials_per_gpu": 2}, {"big": 2, "small": 2}),
        ([BIG], 64, 4, {"trials_per_gpu": 30}, {"big": 4}),
        ([BIG, SMALL], 64, None, {"gpu_bytes": 30e9}, {"big": 2}),
        ([SMALL], 64, None, {"gpu_bytes": 30e9}, {"small": 1}),
        ([replace(BIG, exclusive=True), SMALL], 64, None, {}, {"big": 1, "small": 3}),
        ([BIG], 3, None, {"device": "cpu"}, {None: 3}),
        ([], 3, None, {}, {None: 3}),
        ([], 3, None, {"device": "cuda"}, {}),
    ],
)
def test_trials_are_packed_by_memory_cores_and_caps(gpus, cores, cap, changes, expected):
    placement = Placement(Inventory(tuple(gpus)), cores, cap)
    assert filled(placement, NEEDS.model_copy(update=changes)) == expected


def test_a_trial_that_is_to_be_alone_holds_a_gpu_until_the_others_have_left():
    placement = Placement(Inventory((BIG,)), 8)
    first, second, alone = (
        placement.take(job, needs) for job, needs in enumerate([NEEDS, NEEDS, ALONE])
    )
    assert (first.crowded, second.crowded, alone.crowded) == (True, True, False)
    assert not (placement.has_room(NEEDS) or placement.has_room(ALONE) or placement.may_begin(2))
    del placement.slots[0], placement.slots[1]
    assert placement.may_begin(2) and placement.has_room(Needs()) and not placement.has_room(NEEDS)


def test_a_trial_larger_than_the_defaults_waits_its_turn():
    placement = Placement(Inventory((BIG,)), 8)
    small, large = (Needs(device="cuda", gpu_bytes=size) for size in (20e9, 50e9))
    assert all(placement.take(job, each).gpu for job, each in enumerate([small, small, large]))
    assert [placement.may_begin(job) for job in range(3)] == [True, True, False]
    assert not placement.has_room(small)
    del placement.slots[0]
    assert placement.may_begin(2)


def test_a_job_frees_room_only_on_its_own_device():
    placement, single = Placement(Inventory((BIG,)), 3), Needs(device="cuda", trials_per_gpu=1)
    placement.take(0, single)
    placement.take(1, Needs())
    assert [placement.has_room(single, job) for job in (0, 1, None)] == [True, False, False]


def test_auto_says_what_it_chose_and_why(monkeypatch):
    placement = Placement(Inventory((BIG,)), 2)
    assert placement.describe(NEEDS) == "Training 2 at a time on GPU 0 (big)."
    monkeypatch.setattr("trials.common.gpus.torch_cuda", lambda: None)
    built_in = NEEDS.model_copy(update={"torch": True})
    assert "on the CPU, since the installed torch is built without CUDA" in placement.describe(
        built_in
    )


BUILT_IN = NEEDS.model_copy(update={"torch": True, "study": "a", "epoch_operations": 1e9})


@pytest.fixture
def proven(monkeypatch):
    monkeypatch.setattr("trials.common.gpus.torch_cuda", lambda: "13.0")

    def placement_of(*gpus, cores, prove=lambda gpu: ""):
        placement = Placement(Inventory(gpus), cores, health=HealthChecks(prove))
        placement.await_health_checks(BUILT_IN)
        return placement

    return placement_of


def test_spare_cores_train_beside_a_small_gpu(proven):
    placement = proven(SMALL, cores=64)
    assert filled(placement, BUILT_IN) == {"small": 3, None: 61}
    assert "64 at a time on GPU 1 (small) and the CPU" in placement.describe(BUILT_IN)
    too_large = BUILT_IN.model_copy(update={"gpu_bytes": 30e9})
    assert filled(proven(SMALL, cores=4), too_large) == {None: 4}
    assert filled(proven(SMALL, cores=64), BUILT_IN.model_copy(update={"device": "cuda"})) == {
        "small": 3
    }


def settled(placement, needs, on_gpu):
    """Runs rounds of trials whose epochs take 1 s on a core, and `on_gpu(sharers)` on the GPU."""
    for _ in range(8):
        placement.slots.clear()
        counts = filled(placement, needs)
        for job, slot in placement.slots.items():
            placement.timed(job, on_gpu(counts["big"]) if slot.gpu else 1.0)
    return counts["big"]


@pytest.mark.parametrize(
    ("cores", "on_gpu", "sharers"),
    [
        (12, lambda sharers: 0.22 * sharers, 4),
        (12, lambda sharers: 1.5 * sharers, 0),
        (12, lambda sharers: 0.22 + 0.01 * sharers, 12),
        (1, lambda sharers: 0.5, 1),
        (1, lambda sharers: 2.0, 0),
    ],
    ids=["taking turns", "slower", "overlapping", "one worker", "one worker, slower"],
)
def test_a_gpu_gets_trials_only_while_it_is_measured_to_be_faster(proven, cores, on_gpu, sharers):
    assert settled(proven(BIG, cores=cores), BUILT_IN, on_gpu) == sharers


def test_while_the_cpu_is_still_being_timed_a_gpu_with_room_is_preferred(proven):
    placement = proven(BIG, cores=4)
    assert filled(placement, BUILT_IN) == {"big": 3, None: 1}
    placement.timed(0, 0.1)
    del placement.slots[0]
    assert placement.take(0, BUILT_IN).gpu == BIG


def test_large_and_small_trials_of_one_study_each_go_where_they_are_faster(proven):
    placement, large = proven(BIG, cores=2), BUILT_IN.model_copy(update={"epoch_operations": 1e11})
    assert settled(placement, BUILT_IN, lambda sharers: 2.0) == 0
    assert settled(placement, large, lambda sharers: 0.1) == 2
    assert settled(placement, BUILT_IN, lambda sharers: 2.0) == 0


def test_a_gpu_is_unused_from_a_failed_proof_until_a_later_one_passes(proven, monkeypatch):
    faults, may_answer = {"big": "", "small": "it is broken"}, threading.Event()
    may_answer.set()
    placement = proven(BIG, SMALL, cores=40, prove=lambda g: may_answer.wait() and faults[g.name])
    assert filled(placement, BUILT_IN) == {"big": 16, None: 24}

    placement.slots.clear()
    may_answer.clear()
    faults["big"] = "its driver has gone"
    monkeypatch.setattr("hpo.backends.gpu_health._RETRY_SECONDS", 0)
    placement.health.doubt(BIG)
    assert placement.has_room(Needs()) and not placement.has_room(BUILT_IN)
    may_answer.set()
    placement.health.wait()
    assert "the CPU, since its driver has gone; it is broken" in placement.describe(BUILT_IN)

    faults["big"] = ""
    assert placement.has_room(BUILT_IN)
    placement.health.wait()
    assert filled(placement, BUILT_IN)["big"] == 16
