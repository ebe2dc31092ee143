import math
import random

import pytest
import torch

from tests.support.markets import SMALL, SPACES, assignment, frame, market_task
from trials.rl.training import Trainer, train

C51, ENSEMBLE = {"value_head": "c51"}, {"use_ensemble": True}
KELLY = {"kelly_floor": 0.25, "kelly_fraction": 0.1, "kelly_window": 100, "kelly_min_trades": 10}
KELLY |= {"learning_rate": 1e-5, "norm_type": "layer"}  # Such a network trades often.
# For each dimension: a setting in which it binds, and the values to move it to.
CHANGES = {
    "learning_rate": ({}, [3e-4]),
    "batch_size": ({}, [17]),
    "gamma": ({}, [0.99]),
    "buffer_size": ({}, [50_000]),
    "hold_penalty_weight": ({}, [2.0]),
    "max_position_absolute": ({}, [8]),
    "huber_delta": ({"huber_delta": 10.0, "batch_size": 128}, [40.0]),
    "entropy_coefficient": ({"entropy_coefficient": 0.05}, [0.0, 0.1]),
    "transaction_cost_multiplier": ({}, [2.0]),
    "per_alpha": ({}, [0.8]),
    "per_beta_start": ({}, [0.6]),
    "v_min": (C51, [-3.0]),
    "v_max": (C51, [3.0]),
    "noisy_sigma_init": ({}, [0.5]),
    "dueling_hidden_dim": ({}, [32]),
    "n_steps": ({}, [1, 5]),
    "num_atoms": (C51, [21]),
    "kelly_fraction": (KELLY, [1.0]),
    "kelly_floor": (KELLY, [0.5]),
    "kelly_window": (KELLY, [200]),
    "kelly_min_trades": (KELLY, [50]),
    "use_ensemble": ({}, [True]),
    "ensemble_size": (ENSEMBLE, [4]),
    "ensemble_bootstrap": (ENSEMBLE, [0.5]),
    "ensemble_optimism": (ENSEMBLE, [1.0]),
    "ensemble_caution": (ENSEMBLE | {"learning_rate": 3e-4}, [1.0]),
    "warmup_ratio": ({}, [0.2]),
    "curiosity_weight": ({"curiosity_weight": 0.1}, [0.0, 0.5]),
    "tau": ({}, [0.05]),
    "value_head": ({}, ["c51", "qr"]),
    "num_quantiles": ({"value_head": "qr"}, [16]),
    "use_dueling": ({}, [False]),
    "use_per": ({}, [False]),
    "use_noisy_nets": ({}, [False]),
    "hindsight_ratio": ({"hindsight_ratio": 0.25}, [0.0, 1.0]),
    "gae_lambda": ({}, [0.5]),
    "encoder": ({}, ["residual", "attention"]),
    "norm_type": ({"norm_type": "layer"}, ["none", "rms"]),
    "spectral_norm": ({}, [True]),
}

LONGER = {"buffer_size": {"steps": 60_000, "envs": 500, "steps_per_update": 2_000}}
LONGER["huber_delta"] = {"steps": 2_000, "steps_per_update": 40}

CLIPPED = {"clip_range_vf": 0.1}
SHARED = (
    "hold_penalty_weight",
    "max_position_absolute",
    "transaction_cost_multiplier",
    "encoder",
    "norm_type",
    "spectral_norm",
)
LEARNER = {
    "learning_rate": ({}, [3e-4]),
    "critic_rate_ratio": ({}, [3.0]),
    "final_rate_share": ({}, [1.0]),
    "gamma": ({}, [0.99]),
    "rollout_steps": ({}, [4]),
    "entropy_coefficient": ({}, [0.01, 0.05]),
    "max_grad_norm": ({"max_grad_norm": 0.1}, [5.0]),
    "normalize_returns": ({}, [False]),
    "normalize_advantages": ({}, [False]),
    **{name: change for name, change in CHANGES.items() if name in SHARED or "kelly" in name},
}
VTRACE = {"advantage": "vtrace", "c_bar": 0.9}
AGENTS = {
    "rainbow": CHANGES,
    "ppo": LEARNER
    | {
        "batch_size": ({}, [32]),
        "update_epochs": ({}, [3]),
        "clip_range": ({"clip_range": 0.1}, [0.4]),
        "advantage": ({}, ["vtrace"]),
        "gae_lambda": ({}, [0.9]),
        "rho_bar": (VTRACE, [2.0]),
        "c_bar": (VTRACE, [0.3]),
        "num_quantiles": ({}, [16]),
        "distributional_vf_clip_mode": (CLIPPED, ["none", "mean_and_variance"]),
        "clip_range_vf": (CLIPPED, [10.0]),
        "vf_spread_factor": (
            {"distributional_vf_clip_mode": "mean_and_variance", "vf_spread_factor": 1.1},
            [3.0],
        ),
    },
    "impala": LEARNER
    | {
        "policy_lag": ({}, [1, 8]),
        "off_policy_correction": ({}, ["none"]),
        "rho_bar": ({}, [2.0]),
        "c_bar": ({}, [1.0]),
    },
}


def trained(task, params=None, training=None, agent="rainbow"):
    trainer = Trainer(
        assignment(task, {"learning_rate": 0.01} | (params or {}), training, agent), capture=False
    )
    for epoch in (1, 2):
        trainer.train_epoch(epoch)
    return trainer.agent.averaged, trainer.assess(2, *trainer.measure()).score


def same(one, other):
    return torch.equal(one[0], other[0]) and one[1] == other[1]


def test_every_dimension_of_every_space_is_tested_here():
    assert {agent: set(changes) for agent, changes in AGENTS.items()} == {
        agent: set(space.by_name) for agent, space in SPACES.items()
    }
    assert len(CHANGES) == 39


@pytest.mark.parametrize("agent", AGENTS)
def test_the_same_configuration_gives_the_same_trial(task, agent):
    assert same(trained(task, agent=agent), trained(task, agent=agent))


@pytest.fixture(scope="module")
def baselines():
    return {}


@pytest.mark.parametrize(("agent", "name"), [(a, name) for a in AGENTS for name in AGENTS[a]])
def test_changing_a_dimension_changes_the_trial(task, baselines, agent, name, tmp_path):
    if name == "huber_delta":  # It binds only on a fat tail, such as a crash.
        table = frame()
        table.loc[table.index[300:], ["Open", "High", "Low", "Close"]] *= 0.4
        task = market_task(tmp_path, table)
    setting, values = AGENTS[agent][name]
    dimension, training = SPACES[agent].by_name[name], LONGER.get(name)
    if (key := repr((agent, setting, training))) not in baselines:
        baselines[key] = trained(task, setting, training, agent)
    before = baselines[key]
    for value in values:
        if name not in SMALL and not dimension.choices:  # Sizes are cut down, to save time.
            assert dimension.low <= setting.get(name, dimension.default) <= dimension.high
            assert dimension.low <= value <= dimension.high
        assert not same(before, trained(task, setting | {name: value}, training, agent))


@pytest.mark.parametrize("n_steps", [1, 3, 5])
def test_each_step_of_a_return_earns_curiositys_weight(task, n_steps):
    work = assignment(task, {"curiosity_weight": 0.4, "n_steps": n_steps, "batch_size": 128})
    trainer = Trainer(work, capture=False)
    trainer.train_epoch(1)
    agent = trainer.agent
    windows = agent.ring.windows(torch.arange(200))
    earned = windows.reward.sum().item()
    with torch.inference_mode():
        agent._add_curiosity(agent._curiosity, windows)
    a_step = (windows.reward.sum().item() - earned) / windows.reward.numel()
    assert a_step == pytest.approx(0.4, rel=0.3)


@pytest.mark.parametrize("training", [{"target_update": "hard"}, {"precision": "bf16"}])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"value_head": "c51", "encoder": "attention", "norm_type": "rms"},
        {"value_head": "qr", "curiosity_weight": 0.1, "spectral_norm": True, "use_ensemble": True},
    ],
)
def test_run_settings_change_the_trial(task, params, training):
    changed = trained(task, params, training)
    assert changed[0].isfinite().all()
    assert not same(trained(task, params), changed)


@pytest.mark.parametrize(
    ("agent", "seed"),
    [(agent, n) for agent in AGENTS for n in range(20 if agent == "rainbow" else 6)],
)
def test_a_configuration_from_the_whole_space_takes_a_few_updates(task, agent, seed):
    rng = random.Random(seed)
    params = {each.name: each.value_at(rng.random()) for each in SPACES[agent].dimensions}
    work = assignment(
        task, params, {"steps": 64, "epochs": 1, "steps_per_update": 8, "width": 32}, agent
    )
    short = task.model_copy(update={"test_start": task.validation_start + 10})
    (report,) = train(work.model_copy(update={"problem": short}))
    assert report.updates >= (3 if agent == "rainbow" else 1)
    assert all(map(math.isfinite, (report.epoch.score, report.epoch.loss, report.epoch.grad_norm)))
    assert report.epoch.grad_norm > 0
