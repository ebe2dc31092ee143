"""Which GPUs a described machine offers, and which build of torch suits it."""

import math
import os
import subprocess

import pytest

from tests.support.gpus import H100, T4
from tests.support.product import ROOT
from trials.common.gpus import find_gpus

V100 = {"uuid": "GPU-cccc3333", "name": "Tesla V100", "free": 16e9, "capability": [7, 0]}
SLICES = [{"uuid": f"MIG-{n}", "name": "H100 MIG 1g.10gb", "free": 9e9 + n} for n in (1, 2)]
DIVIDED = {key: value for key, value in H100.items() if key != "free"} | {"slices": SLICES}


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


def test_a_driver_that_is_broken_or_absent_is_named(gpus, monkeypatch):
    gpus(status=18)
    assert "version mismatch" in find_gpus().why_none
    gpus(status=12)
    assert find_gpus().why_none == "no NVIDIA driver is installed"


def test_gpus_that_are_lost_prohibited_exclusive_or_silent_about_memory(gpus):
    silent = {key: value for key, value in V100.items() if key != "free"}
    gpus(H100 | {"lost": True}, H100 | {"mode": 2}, T4 | {"mode": 3}, silent)
    found = [(gpu.index, gpu.exclusive, gpu.free_bytes) for gpu in find_gpus().gpus]
    assert found == [(2, True, 4e9), (3, False, math.inf)]


@pytest.mark.parametrize(
    ("allowed", "found"),
    [(None, ["MIG-1", "MIG-2", T4["uuid"]]), (["0"], ["MIG-1", "MIG-2"]), (["MIG-2"], ["MIG-2"])],
)
def test_a_divided_gpu_is_offered_as_its_slices(gpus, allowed, found):
    gpus(DIVIDED, T4)
    listed = find_gpus(allowed).gpus
    assert [gpu.uuid for gpu in listed] == found and 9e9 < listed[0].free_bytes < 10e9


@pytest.mark.parametrize(
    ("cuda", "driver", "described", "found"),
    [
        ("13.0", "580.65.06", [V100, H100], [1]),
        ("13.0", "575.57.08", [H100], "needs driver 580, and this one is 575.57.08"),
        ("13.0", "580.65.06", [V100], "capability 7.5, and GPU 0 (Tesla V100) has 7.0"),
        ("12.6", "535.104.05", [V100, H100], [0, 1]),
        ("12.6", "470.82.01", [T4], "needs driver 525"),
        ("12.6", "580.65.06", [H100 | {"capability": [12, 0]}], "older than Blackwell"),
        ("12.8", "570.86.10", [H100 | {"capability": [12, 0]}], [0]),
        (None, "580.65.06", [H100], "built without CUDA"),
    ],
)
def test_torch_gets_only_the_gpus_that_its_build_suits(
    gpus, monkeypatch, cuda, driver, described, found
):
    gpus(*described, driver=driver)
    monkeypatch.setattr("trials.common.gpus.torch_cuda", lambda: cuda)
    assert len((inventory := find_gpus()).gpus) == len(described)
    if isinstance(found, str):
        assert not inventory.for_torch().gpus and found in inventory.for_torch().why_none
    else:
        assert [gpu.index for gpu in inventory.for_torch().gpus] == found


@pytest.mark.parametrize(
    ("listing", "installed", "words", "replaced"),
    [
        ("580.65.06, 9.0", "", "--no-deps torch==2.13.0\n", False),
        ("580.65.06, 9.0", "2.13.0+cpu", "--no-deps torch==2.13.0\n", True),
        ("550.54.14, 9.0", "2.13.0", "whl/cu126", True),
        ("580.65.06, 9.0\n580.65.06, 7.0", "2.13.0+cu126", "whl/cu126", False),
        ("580.65.06, 12.0\n580.65.06, 6.1", "", "--no-deps torch==2.13.0\n", False),
        ("580.65.06, 9.0", "2.13.0+cu126", "--no-deps torch==2.13.0\n", True),
        ("580.65.06, 9.0", "2.13.0+cu130", "--no-deps torch==2.13.0\n", False),
        ("570.86.10, 12.0", "", "--no-deps torch==2.13.0\n", False),
        ("570.86.10, 10.0", "2.13.0+cu126", "--no-deps torch==2.13.0\n", True),
        ("570.86.10, 12.0\n570.86.10, 8.6", "", "whl/cu126", False),
        ("470.82.01, 7.5", "", "--no-index", False),
        ("Failed to initialize NVML", "2.13.0", "--no-index", False),
    ],
)
def test_set_up_installs_the_build_that_suits_the_driver(
    tmp_path, listing, installed, words, replaced
):
    shown = f"Version: {installed}" if installed else ""
    programs = {
        "nvidia-smi": f"echo '{listing}'",
        "python": f"""[ "$3" = show ] && echo '{shown}' || echo "$@" """,
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    said = subprocess.check_output(
        ["sh", ROOT / "scripts/install-torch.sh", tmp_path / "python"],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    )
    assert words in said and ("--force-reinstall" in said) == replaced
