"""Placement, against described inventories of GPUs."""

import math
from collections import Counter

import pytest

from hpo.backends.placement import Placement
from hpo.backends.protocol import Needs
from trials.gpus import Gpu, Inventory, find_gpus, parse_gpus

BIG, SMALL = Gpu(0, "GPU-big", "big", 80e9), Gpu(1, "GPU-small", "small", 4e9)
NEEDS = Needs(device="auto", gpu_bytes=1e9)
ALONE = NEEDS.model_copy(update={"alone": True})


@pytest.mark.parametrize(
    ("visible", "allowed", "found"),
    [
        (None, None, [0, 1]),
        ("1,0", None, [1, 0]),
        ("GPU-bbbb2222", None, [1]),
        ("GPU-a, 1", None, [0, 1]),
        ("1,7,0", None, [1]),
        (None, ["1"], [1]),
        ("0,1", ["GPU-aaaa1111", "5"], [0]),
        ("", None, "CUDA_VISIBLE_DEVICES is empty"),
        ("-1", None, "'-1', which names no GPU"),
        ("GPU-", None, "names no GPU"),
        ("0", ["1"], "names no visible GPU"),
        (None, [], "operator's file is empty"),
    ],
)
def test_the_visible_gpus_are_found_or_the_reason_why_none_is(
    gpus, monkeypatch, visible, allowed, found
):
    gpus()
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    inventory = find_gpus(allowed)
    if isinstance(found, str):
        assert not inventory.gpus and found in inventory.why_none
    else:
        assert [gpu.index for gpu in inventory.gpus] == found


def test_a_broken_driver_is_quoted(gpus):
    gpus("Failed to initialize NVML: Driver/library version mismatch", status=18)
    assert "version mismatch" in find_gpus().why_none


def test_a_gpu_may_not_say_how_much_is_free():
    assert parse_gpus("0, GPU-a, NVIDIA GB10, [N/A]") == [Gpu(0, "GPU-a", "NVIDIA GB10", math.inf)]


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


def test_auto_says_what_it_chose_and_why(monkeypatch):
    placement = Placement(Inventory((BIG,)), 2)
    assert placement.describe(NEEDS) == "Training 2 at a time on GPU 0 (big)."
    monkeypatch.setattr("trials.gpus.torch_has_cuda", lambda: False)
    built_in = NEEDS.model_copy(update={"torch": True})
    assert "on the CPU, since the installed torch is built without CUDA" in placement.describe(
        built_in
    )
