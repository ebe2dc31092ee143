"""Real workers and trainer commands, on a machine whose GPUs are only described."""

import re
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version

import pytest

from hpo.backends.execution import exit_status_of
from hpo.backends.local import LocalBackend
from hpo.backends.protocol import Ended, Needs, Started
from hpo.service.running import start_controller
from tests.support.gpus import H100
from tests.support.jobs import command, events_until, job_in, of_kind, to_the_end
from tests.support.markets import assignment
from tests.support.product import market_study, toy_study, trainer, wait_for
from trials.common.gpus import torch_cuda

ON_GPU = Needs(device="cuda")


def on(mode, trials, **resources):
    task = {"kind": "command", "command": trainer(mode, 0.1)}
    return toy_study(task=task, trials=trials, resources=resources, search={"pruner": "none"})


def test_each_worker_is_pinned_to_one_gpu_and_the_study_says_where(workspace, gpus):
    gpus()
    said = workspace.hpo("run", workspace.write(on("gpu", 4)), "--workers", 4).stderr
    assert "Training 2 at a time on GPU 0 (NVIDIA H100 80GB HBM3), GPU 1 (NVIDIA T4)." in said
    local = workspace.local()
    seen = {
        (t.device, *re.search(r"GPU (\S+) worker (\d+)", local.log("toy", t.number)).groups())
        for t in local.trials("toy").items
    }
    assert sorted(each[:2] for each in seen) == [
        ("cuda:0", "GPU-aaaa1111"),
        ("cuda:1", "GPU-bbbb2222"),
    ]


def test_running_out_of_memory_is_blamed_only_on_a_trial_that_was_alone(workspace, gpus):
    gpus(H100)
    _, crowded = workspace.run(on("gpu-memory", 2, trials_per_gpu=2))
    assert [(trial.state, trial.attempts) for trial in crowded] == [("complete", 2)] * 2
    _, (alone,) = workspace.run(on("gpu-memory", 1) | {"name": "alone"})
    assert (alone.reason, alone.attempts) == ("out_of_memory", 1)


def test_a_job_that_is_to_be_alone_starts_when_the_gpu_is_empty(tmp_path, gpus):
    gpus(H100)
    first = job_in(tmp_path / "first", command(pause=0.3), ON_GPU)
    alone = job_in(tmp_path / "alone", command(), ON_GPU.model_copy(update={"alone": True}))
    with closing(LocalBackend(2)) as backend:
        events = to_the_end(backend, first, alone)
    order = [(event.kind, event.job) for event in of_kind(Started | Ended, events)]
    assert order == [(kind, job.id) for job in (first, alone) for kind in ("started", "ended")]


def test_a_worker_leaves_its_gpu_after_an_error_or_when_it_is_idle(tmp_path, gpus, monkeypatch):
    def pids():
        return [each.pid for each in backend.workers() if each.pid]

    gpus(H100)
    monkeypatch.setattr("hpo.backends.local.IDLE_GPU_SECONDS", 0.5)
    with closing(LocalBackend(1)) as backend:
        to_the_end(backend, job_in(tmp_path, command("raise"), ON_GPU))
        assert not pids()
        to_the_end(backend, job_in(tmp_path, command(), ON_GPU))
        assert pids()
        events_until(backend, lambda _: not pids(), 10)


def test_idle_workers_make_way_for_a_large_trial(tmp_path, gpus):
    gpus(H100)
    small, large = (Needs(device="cuda", gpu_bytes=size) for size in (20e9, 45e9))
    with closing(LocalBackend(3)) as backend:
        to_the_end(backend, *(job_in(tmp_path / name, command(), small) for name in "abc"))
        to_the_end(backend, job_in(tmp_path / "d", command(), large))
        assert sum(bool(each.pid) for each in backend.workers()) == 2


def test_cuda_with_no_gpu_is_an_error_that_says_why(workspace):
    file = workspace.write(market_study(resources={"device": "cuda"}))
    assert (
        "no GPU to use: CUDA_VISIBLE_DEVICES is empty"
        in workspace.hpo("run", file, status=2).stderr
    )


@pytest.fixture
def cuda_13(monkeypatch):
    """The installed torch passes for the usual CUDA build, until a process really tries it."""
    if torch_cuda():
        pytest.skip("this torch is built with CUDA")
    monkeypatch.setattr("trials.common.gpus.torch_cuda", lambda: "13.0")


def test_a_gpu_that_fails_its_proof_costs_no_trial(workspace, gpus, cuda_13, monkeypatch):
    gpus(H100)
    monkeypatch.setattr("hpo.controller.controller._IDLE_SECONDS", 0.1)
    local = workspace.local()
    local.submit_file(workspace.write(market_study("must", resources={"device": "cuda"})))
    local.submit_file(workspace.write(market_study(budget={"trials": 1}, finalists={"count": 0})))
    with closing(start_controller(local.context, 2)) as controller:
        wait_for(lambda: controller.step() or local.study("tiny").state == "finished")
        wait_for(lambda: controller.step() or "a short training" in local.study("must").message)
        said = controller.placement(local.stored("tiny").plan)
    (trial,) = local.trials("tiny").items
    assert (trial.state, trial.device, trial.attempts) == ("complete", "cpu", 1)
    assert local.study("must").trials.total == 0
    assert re.search(r"the CPU, since a short training on GPU 0 .* failed \(.*CUDA", said)


def test_a_job_that_must_have_a_gpu_is_given_back_by_a_node_that_has_none(tmp_path, gpus, task):
    """A Ray actor starts a job so: Ray has counted a GPU, and nobody has asked for room."""
    gpus(H100)
    job = job_in(tmp_path, assignment(task), Needs(device="cuda", torch=True))
    with closing(LocalBackend(1)) as backend:
        (ended,) = to_the_end(backend, job)
    assert ended.status == "lost" and ended.detail.startswith("the GPU failed: the installed torch")


@pytest.mark.parametrize(
    "said",
    [
        "CUDA error: no kernel image is available for execution on the device",
        "The NVIDIA driver on your system is too old (found version 12040).",
        "CUDA driver initialization failed, you might not have a CUDA gpu.",
        "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "Error 803: system has unsupported display driver / cuda driver combination",
    ],
)
def test_a_drivers_error_is_no_configurations_fault(said):
    assert exit_status_of(RuntimeError(said))[0] == "lost"
    assert exit_status_of(RuntimeError("CUDA error: device-side assert triggered"))[0] == "crashed"


def test_the_controller_never_loads_torch(workspace, gpus):
    gpus()
    script = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules));"
        "from hpo.cli.app import main; main()"
    )
    file = workspace.write(
        market_study(
            budget={"trials": 1}, finalists={"count": 1, "seeds": 1}, resources={"device": "cpu"}
        )
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "run", file],
        env=workspace.environment(),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.split()[-1]) == (0, "False")


def test_the_doctor_checks_training_and_fails_on_a_database_that_is_not_there(workspace):
    checkup = workspace.json("doctor", "--db", "postgresql://hpo@127.0.0.1:1/hpo", status=1)
    (device,) = checkup["devices"]
    assert (checkup["database"]["ok"], checkup["backend"]["ok"], device["ok"]) == (
        False,
        True,
        True,
    ), device["detail"]
    assert [(check["difference"], check["not_captured"]) for check in device["checks"]] == [
        (0, {})
    ] * 3
    assert checkup["versions"]["torch"] == version("torch")
