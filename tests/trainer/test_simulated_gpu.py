"""The CUDA path of a trial, on a simulated GPU."""

import logging

import pytest
import torch

from tests.support.environments import habit
from tests.support.markets import assignment
from tests.support.simulated_gpu import simulated_gpu
from trials.common.contract import EAGER
from trials.rl.capture.steps import GraphedSteps
from trials.rl.runtime import generator_on
from trials.rl.training import Trainer, train


@pytest.mark.parametrize(
    ("words", "step"),
    [
        ("capturing", lambda x: float(x.sum())),
        ("capturing", lambda x: x if x[0] > 0 else -x),
        ("capturing", lambda x: x[x > 0]),
        ("capturing", lambda x: x.nonzero()),
        ("capturing", lambda x: x + torch.tensor(1.0, device=x.device)),
        ("same device", lambda x: x * torch.ones(3)),
        ("for generator", lambda x: x.uniform_(generator=torch.Generator())),
        ("to numpy", lambda x: x.numpy()),
    ],
)
def test_the_simulation_refuses_what_cuda_refuses(words, step):
    with simulated_gpu():
        values = torch.ones(3, device="cuda")
        torch.cuda.CUDAGraph().capture_begin()
        with pytest.raises((RuntimeError, TypeError), match=words):
            step(values)


def test_a_step_that_cannot_be_captured_runs_eagerly_and_spoils_no_other(caplog):
    with simulated_gpu(), caplog.at_level(logging.WARNING):
        count, noise = torch.ones(2, device="cuda")
        generator = generator_on(count.device)
        steps, drawn = GraphedSteps(generator, mixed=False), set()

        def double():
            count.add_(count.item())

        def draw():
            noise.uniform_(generator=generator)

        for _ in range(6):
            steps.run(double)
            noise.uniform_(generator=generator)
            steps.run(draw)
            drawn.add(float(noise))
        assert (float(count), len(drawn), list(steps.replays)) == (64, 6, [draw])
    assert caplog.text.count("double could not be captured, so it runs eagerly: ") == 1


def test_the_cache_is_emptied_before_each_capture(task):
    with simulated_gpu() as gpu:
        (trainer := Trainer(assignment(task, device="cuda"))).train_epoch(1)
    assert gpu.events == ["empty_cache", "capture"] * len(trainer.steps.replays) != []


@pytest.mark.parametrize("agent", ["rainbow", "ppo", "impala"])
def test_an_epoch_on_a_market_waits_for_the_gpu_only_at_its_end(task, agent):
    with simulated_gpu() as gpu:
        (trainer := Trainer(assignment(task, agent=agent, device="cuda"))).train_epoch(1)
        gpu.waits.clear()
        trainer.train_epoch(2)
        trainer.measure()
    assert gpu.waits == []


def test_a_checkpoint_locks_no_pages_for_the_replay_buffer(tmp_path):
    work = assignment(habit("Lamp"), device="cuda", folder=tmp_path)
    with simulated_gpu() as gpu:
        first, _ = train(work)
    assert 0 < gpu.pinned_bytes < (tmp_path / first.checkpoint).stat().st_size / 100


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("agent", ["rainbow", "ppo"])
def test_a_trial_resumes_on_another_device(task, tmp_path, agent, devices, monkeypatch):
    monkeypatch.setenv(EAGER, "1")  # The CPU's tapes cannot record the simulation.
    first, second = (assignment(task, agent=agent, device=on, folder=tmp_path) for on in devices)
    with simulated_gpu():
        begun, unmoved = train(first)
        (moved,) = train(second, begun.checkpoint)
    assert moved.device.startswith(devices[1])
    assert moved.epoch.metrics == pytest.approx(unmoved.epoch.metrics, rel=0.01, abs=1e-4)
