"""The GPU path, on a real GPU: `make test-gpu`."""

import logging
import warnings

import pytest
import torch

from tests.support.environments import gym_task, habit
from tests.support.markets import assignment, market_task
from tests.support.product import market_study
from tests.support.variants import VARIANTS
from trials.market.io.builtin import planted
from trials.rl.capture.steps import GraphedSteps
from trials.rl.training import Trainer, train
from trials.selfcheck import compare

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def gpu():
    assert torch.cuda.is_available(), "torch sees no GPU; `hpo doctor` says why"


@pytest.mark.parametrize(("agent", "params", "training"), VARIANTS, ids=str)
def test_captured_training_agrees_with_eager(task, agent, params, training):
    found = compare(assignment(task, params, {"steps": 2_560} | training, agent, device="cuda"))
    assert (found["agrees"], found["not_captured"]) == (True, {}), found


@pytest.mark.parametrize("agent", ["rainbow", "ppo", "impala"])
def test_an_epoch_on_a_market_waits_for_the_gpu_only_at_its_end(task, agent):
    trainer = Trainer(assignment(task, {}, {"steps": 2_400, "epochs": 3}, agent, device="cuda"))
    trainer.train_epoch(1)  # Building and capturing wait for it too.
    trainer.measure()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            trainer.train_epoch(2)
            trainer.measure()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert not any("called a synchronizing" in str(each.message) for each in caught)


def test_a_step_that_cannot_be_captured_runs_eagerly_and_spoils_no_other(caplog):
    generator = torch.Generator("cuda")
    steps, count, noise = GraphedSteps(generator, mixed=False), *torch.ones(2, device="cuda")

    def double():
        count.add_(count.item())

    def draw():
        noise.uniform_(generator=generator)

    drawn = set()
    with caplog.at_level(logging.WARNING):
        for _ in range(6):
            steps.run(double)
            steps.run(draw)
            drawn.add(float(noise))
    assert (count, len(drawn), list(steps.replays)) == (64, 6, [draw])
    assert "double could not be captured" in caplog.text


@pytest.mark.parametrize("precision", ["auto", "bf16"])
@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_trial_learns_with_its_checkpoint_moved_between_devices(tmp_path, devices, precision):
    task = market_task(tmp_path, planted(4_000, memory=0.5, seed=5))
    params = {"learning_rate": 1e-3, "batch_size": 64, "dueling_hidden_dim": 32}
    training = {"steps": 8_000, "steps_per_update": 8, "width": 32, "precision": precision}
    first, second = (
        assignment(task, params, training, device=each, folder=tmp_path) for each in devices
    )
    (last,) = train(second, next(train(first)).checkpoint)
    assert last.device.startswith(devices[1]) and last.epoch.score > 4


def test_an_environment_on_the_host_trains_a_network_on_the_gpu():
    trainer = Trainer(assignment(gym_task("bit_flip:BitFlip-v0", bits=4), device="cuda"))
    trainer.train_epoch(1)
    assert trainer.agent.update in trainer.steps.replays and trainer.agent.averaged.isfinite().all()


@pytest.mark.parametrize("agent", ["rainbow", "ppo"])
@pytest.mark.parametrize("env", ["Lamp", "Doors"])
def test_captured_training_on_images_and_masks_agrees_with_eager(env, agent):
    found = compare(assignment(habit(env), {}, {"steps": 2_560}, agent, device="cuda"))
    assert (found["agrees"], found["not_captured"]) == (True, {}), found


def test_the_doctor_and_a_packed_study(workspace):
    assert all(each["ok"] and each["checks"] for each in workspace.json("doctor")["devices"])
    study, found = workspace.run(market_study(resources={"device": "cuda", "trials_per_gpu": 2}))
    assert study.result.verdict and all(trial.device.startswith("cuda:") for trial in found)
