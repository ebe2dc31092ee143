"""How many copies of a function run at once, on a machine with one described GPU."""

import os
import time

import pytest

import hpo
from tests.support.gpus import H100


@pytest.fixture
def tune(here, gpus, tmp_path, monkeypatch):
    gpus(H100)
    device, begun = str(tmp_path / "nvidia0"), tmp_path / "begun"
    begun.mkdir()
    monkeypatch.setattr("hpo.backends.process.GPU_FILES", (device,))
    monkeypatch.setattr("hpo.backends.machine.cores", lambda: 2)

    def tune(*, uses_gpu, meeting, patience=60, **keys):
        """Returns the devices, and whether the two trials in `meeting` ran at the same time."""

        def objective(trial):
            trial.suggest_float("x", 0, 1)
            assert os.environ["CUDA_VISIBLE_DEVICES"] == H100["uuid"]
            if uses_gpu:
                os.open(device, os.O_CREAT)  # A CUDA context lasts as long as its process.
            if trial.number not in meeting:
                return 1
            (begun / str(trial.number)).touch()
            until = time.monotonic() + patience
            while len([*begun.iterdir()]) < 2 and time.monotonic() < until:
                time.sleep(0.01)
            return len([*begun.iterdir()]) - 1

        keys |= {"n_trials": 3, "finalists": {"count": 0}, "name": "one"}
        hpo.tune(objective, direction="maximize", **keys)
        found = here.local().trials("one").items
        return {each.device for each in found}, all(each.score for each in found)

    return tune


def test_a_written_number_of_workers_shares_the_gpu(tune):
    assert tune(uses_gpu=True, meeting=(0, 1), workers=2) == ({"cuda:0"}, True)


def test_a_function_that_uses_no_gpu_gets_every_core(tune):
    devices, met = tune(uses_gpu=False, meeting=(1, 2))
    assert met and "cuda:0" not in devices


@pytest.mark.parametrize("keys", [{}, {"workers": 2, "resources": {"trials_per_gpu": 1}}])
def test_a_function_that_uses_the_gpu_otherwise_has_it_alone(tune, keys):
    assert tune(uses_gpu=True, meeting=(1, 2), patience=2, **keys) == ({"cuda:0"}, False)
