import math
import random

import pytest
import torch

import trials
from hpo.search.coordinates import value_at
from tests.support.markets import assignment
from trials.spaces import RAINBOW
from trials.training import Trainer

C51, ENSEMBLE = {"value_head": "c51"}, {"use_ensemble": True}
KELLY = {"kelly_floor": 0.0, "kelly_fraction": 0.1, "kelly_window": 100, "kelly_min_trades": 2}
# For each dimension: a setting in which it binds, and the values to move it to.
CHANGES = {
    "learning_rate": ({}, [3e-4]),
    "batch_size": ({}, [17]),
    "gamma": ({}, [0.99]),
    "buffer_size": ({}, [200]),
    "hold_penalty_weight": ({}, [2.0]),
    "max_position_absolute": ({}, [8]),
    "huber_delta": ({"huber_delta": 1.0}, [2.0]),
    "entropy_coefficient": ({"entropy_coefficient": 0.05}, [0.0, 0.1]),
    "transaction_cost_multiplier": ({}, [2.0]),
    "per_alpha": ({}, [0.8]),
    "per_beta_start": ({}, [0.6]),
    "v_min": (C51, [-3.0]),
    "v_max": (C51, [3.0]),
    "noisy_sigma_init": ({}, [0.1]),
    "dueling_hidden_dim": ({}, [32]),
    "n_steps": ({}, [1, 5]),
    "num_atoms": (C51, [21]),
    "kelly_fraction": (KELLY, [0.02]),
    "kelly_floor": (KELLY, [0.5]),
    "kelly_window": (KELLY, [200]),
    "kelly_min_trades": (KELLY, [50]),
    "use_ensemble": ({}, [True]),
    "ensemble_size": (ENSEMBLE, [4]),
    "ensemble_bootstrap": (ENSEMBLE, [0.5]),
    "ensemble_optimism": (ENSEMBLE, [1.0]),
    "ensemble_caution": (ENSEMBLE, [1.0]),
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


def trained(task, params=None, training=None):
    trainer = Trainer(assignment(task, {"learning_rate": 0.01} | (params or {}), training))
    for epoch in (1, 2):
        trainer.train_epoch(epoch)
    return trainer.agent.averaged, trainer.assess(2).score


def same(one, other):
    return torch.equal(one[0], other[0]) and one[1] == other[1]


def test_the_space_has_39_dimensions_and_each_is_tested_here():
    assert list(CHANGES) == list(RAINBOW.by_name)
    assert len(CHANGES) == 39


def test_the_same_configuration_gives_the_same_trial(task):
    assert same(trained(task), trained(task))


@pytest.mark.parametrize("name", CHANGES)
def test_changing_a_dimension_changes_the_trial(task, name):
    setting, values = CHANGES[name]
    before = trained(task, setting)
    for value in values:
        assert not same(before, trained(task, setting | {name: value}))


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


@pytest.mark.parametrize("seed", range(20))
def test_a_configuration_from_the_whole_space_takes_a_few_updates(task, seed):
    rng = random.Random(seed)
    params = {each.name: value_at(each, rng.random()) for each in RAINBOW.dimensions}
    work = assignment(task, params, {"steps": 64, "epochs": 1, "steps_per_update": 8, "width": 32})
    short = task.model_copy(update={"test_start": task.validation_start + 10})
    (report,) = trials.run(work.model_copy(update={"task": short}))
    assert report.updates >= 3
    assert all(map(math.isfinite, (report.epoch.score, report.epoch.loss, report.epoch.grad_norm)))
    assert report.epoch.grad_norm > 0
