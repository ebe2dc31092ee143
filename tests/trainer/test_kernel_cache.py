"""Numba's cache of compiled loops: damaged, and as the Docker image fills it."""

import os
import subprocess
import sys

from tests.support.product import ROOT

DOUBLING = """
import torch
from trials.rl.kernels.kernel import Vector, kernel

@kernel
def double(x: Vector) -> None:
    for at in range(len(x)):
        x[at] *= 2

double(x := torch.ones(1))
print("result", x.item())
"""


def test_a_cache_file_that_was_cut_short_is_made_again(tmp_path):
    def run():
        cache = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
        variables = os.environ | cache | {"PYTHONPATH": str(ROOT)}
        return subprocess.check_output([sys.executable, script], env=variables, text=True)

    (script := tmp_path / "doubling.py").write_text(DOUBLING)
    run()
    for suffix, kept in [("nbi", 0), ("nbc", 0), ("nbc", 100)]:
        (file,) = tmp_path.rglob(f"*.{suffix}")
        whole = file.read_bytes()
        file.write_bytes(whole[:kept])
        assert "result 2.0" in (said := run()) and "data saved" in said
        assert file.stat().st_size > len(whole) / 2


def test_the_image_compiles_as_the_user_who_trains_and_has_a_c_compiler():
    as_root, as_user = (ROOT / "Dockerfile").read_text().split("\nUSER ")
    assert ["rainbow.compiled" in each for each in (as_root, as_user)] == [False, True]
    assert "NUMBA_CACHE_DIR=/home/hpo/" in as_root and "--create-home hpo" in as_root
    assert "gcc libc6-dev" in as_root
