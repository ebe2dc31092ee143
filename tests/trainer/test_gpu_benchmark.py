"""`python -m benchmarks.gpu`, rehearsed without a GPU."""

import json
import subprocess
import sys

import pytest

from benchmarks.agreement import CHECKED, agreement
from tests.support.product import ROOT
from tests.support.simulated_gpu import Generator, SimulatedGpu, aten, simulated_gpu
from trials.selfcheck import TOLERANCE

COMMAND = [sys.executable, "-m", "benchmarks.gpu"]


def test_the_rehearsal_passes_and_writes_its_figures(tmp_path):
    flags = ["--device", "cpu", "--seconds", "0", "--out", (out := tmp_path / "gpu.jsonl")]
    out.write_text(json.dumps(["study", {"sound": "from an earlier run"}]) + "\n")
    done = subprocess.run([*COMMAND, *flags], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = dict(map(json.loads, out.read_text().splitlines()))
    assert figures.keys() > {*CHECKED, "machine", "one core", "1 on the CPU", "times one core"}
    assert figures["study"]["sound"] == 4


def test_without_a_gpu_it_says_so():
    done = subprocess.run(COMMAND, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("There is no GPU to measure: ")


@pytest.mark.parametrize("label", ["rainbow, qr", "ppo"])
def test_a_gpu_with_random_numbers_of_its_own_agrees_with_the_cpu(label, tmp_path, monkeypatch):
    seed = Generator.manual_seed

    def reseed(generator, value):
        generator.given = value
        return seed(generator, value + 1)

    monkeypatch.setattr(Generator, "manual_seed", reseed)
    monkeypatch.setattr(Generator, "initial_seed", lambda generator: generator.given)
    with simulated_gpu(order_seed=0):
        found = agreement(label, "cuda", tmp_path)
    assert max(found["from the CPU"], found["captured from eager"]) < TOLERANCE / 10
    assert not found["not captured"]


def test_a_kernel_that_is_wrong_on_the_gpu_alone_is_found(tmp_path, monkeypatch):
    launch = SimulatedGpu.launch

    def leaky(gpu, op, args, kwargs):
        wrong = op.overloadpacket is aten.threshold_backward
        return args[0].clone() if wrong else launch(gpu, op, args, kwargs)

    monkeypatch.setattr(SimulatedGpu, "launch", leaky)
    with simulated_gpu():
        found = agreement("impala", "cuda", tmp_path)
    assert found["from the CPU"] > TOLERANCE > found["captured from eager"]
