import pytest
import torch
from safetensors.torch import load_file

from hpo.analysis.diagnosis import diagnose
from tests.support.markets import assignment, frame, market_task
from trials.common.contract import Stopped
from trials.market.io.builtin import planted
from trials.rl.training import train

EVERYTHING = {
    "value_head": "c51",
    "use_ensemble": True,
    "curiosity_weight": 0.2,
    "hindsight_ratio": 0.5,
    "entropy_coefficient": 0.05,
    "spectral_norm": True,
    "warmup_ratio": 0.6,
    "buffer_size": 300,
}


@pytest.mark.parametrize(
    ("agent", "params"),
    [
        ("rainbow", {}),
        ("rainbow", EVERYTHING),
        ("rainbow", {"use_per": False, "use_noisy_nets": False}),
        ("ppo", {}),
        ("ppo", {"advantage": "vtrace"}),
        ("impala", {"policy_lag": 3}),
    ],
)
def test_a_resumed_trial_repeats_the_epochs_and_the_policy_of_an_unbroken_one(
    task, tmp_path, agent, params
):
    work = assignment(
        task, {"learning_rate": 0.01, **params}, {"epochs": 4}, agent, folder=tmp_path
    )
    whole = list(train(work))
    resumed = list(train(work.model_copy(update={"attempt": 2}), whole[1].checkpoint))

    assert [report.epoch for report in resumed] == [report.epoch for report in whole[2:]]
    torch.testing.assert_close(
        *(load_file(tmp_path / r[-1].checkpoint) for r in (whole, resumed)), atol=0, rtol=0
    )


def test_a_trial_can_be_stopped_inside_an_epoch(task):
    with pytest.raises(Stopped):
        next(train(assignment(task), stopping=lambda: True))


@pytest.mark.parametrize(
    ("agent", "precision"),
    [("rainbow", "fp32"), ("rainbow", "bf16"), ("ppo", "fp32"), ("impala", "bf16")],
)
def test_a_short_trial_learns_a_strong_edge(tmp_path, agent, precision):
    task = market_task(tmp_path, planted(4_000, memory=0.5, seed=5))
    params = {
        "learning_rate": 1e-3 if agent == "rainbow" else 5e-3,
        "batch_size": 64,
        "dueling_hidden_dim": 32,
    }
    training = (
        {"steps": 8_000, "steps_per_update": 8}
        if agent == "rainbow"
        else {"steps": 32_000, "envs": 32}
    )
    reports = train(
        assignment(task, params, training | {"width": 32, "precision": precision}, agent)
    )
    assert max(report.epoch.score for report in reports) > 4  # The best rule scores about 7.


@pytest.mark.parametrize(
    ("reason", "params"),
    [
        ("non_finite", {"learning_rate": 1e12}),
        ("diverged", {"learning_rate": 100.0, "use_per": False}),
        ("support_saturated", {"value_head": "c51", "v_min": -0.001, "v_max": 0.001}),
        ("collapsed", {"learning_rate": 0.3, "value_head": "c51", "use_noisy_nets": False}),
        ("dead_gradient", {"huber_delta": 1e-12}),
    ],
)
def test_a_really_broken_setting_is_diagnosed(task, reason, params):
    epochs, ending = [], None
    for report in train(assignment(task, params, {"steps": 4_800, "epochs": 3})):
        epochs.append(report.epoch)
        if ending := diagnose(epochs):
            break
    assert ending and ending.reason == reason
    assert f"epoch {len(epochs)}" in ending.evidence


def test_sitting_still_in_costly_noise_is_inactive_and_not_broken(tmp_path):
    task = market_task(tmp_path, frame())
    task = task.model_copy(update={"config": task.config.model_copy(update={"fee_bps": 500})})
    params = {"learning_rate": 3e-3, "hindsight_ratio": 1.0, "batch_size": 64}
    epochs = [r.epoch for r in train(assignment(task, params, {"steps": 9_600, "epochs": 3}))]
    assert (epochs[-1].active, epochs[-1].score) == (False, 0)
    assert not any(diagnose(epochs[:count]) for count in (1, 2, 3))
