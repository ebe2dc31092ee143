"""Our sampler in stock Optuna."""

import json
import statistics
import subprocess
import sys
from unittest.mock import patch

import optuna
import pytest
from optuna.testing import pytest_samplers

import hpo
from hpo.samplers import proposals
from trials.common.optuna_types import distribution
from trials.common.space import choice
from trials.market.problem import MarketProblem
from trials.rl.agents.registry import AGENTS


class TestOptunasContract(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self):
        return hpo.Sampler


def objective(trial):
    rate = trial.suggest_float("lr", 1e-5, 1, log=True)
    layers = trial.suggest_int("layers", 1, 8)
    kind = trial.suggest_categorical("kind", [None, "wide", 2.5])
    if kind == "wide":
        layers += trial.suggest_float("width", 0, 1, step=0.25)
    return abs(rate - 0.01) / (rate + 0.01) + abs(layers - 3) / 5 + (kind is None)


def searched(sampler, trials=30):
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, trials)
    return study


def test_the_defaults_come_first_and_a_seed_repeats():
    defaults = {"lr": 1e-3, "kind": "wide", "layers": 99}
    first, second = (searched(hpo.Sampler(seed=3, defaults=defaults), 15) for _ in range(2))
    assert first.trials[0].params.items() >= {"lr": 1e-3, "kind": "wide"}.items()
    assert first.trials[0].params["layers"] <= 8
    assert [each.params for each in first.trials] == [each.params for each in second.trials]


def test_it_finds_more_than_random_search():
    ours, blind = (
        statistics.fmean(searched(make(seed=seed), 40).best_value for seed in range(8))
        for make in (hpo.Sampler, optuna.samplers.RandomSampler)
    )
    assert ours < blind / 2


@pytest.mark.parametrize(("running", "fits"), [(0, 12), (64, 3)])
def test_a_crowd_of_running_trials_shares_a_fit(running, fits):
    space = MarketProblem.space(AGENTS["rainbow"])
    asked = {each.name: distribution(each) for each in space.searched()}
    study = optuna.create_study(sampler=hpo.Sampler(0, space=space, known=[]))
    for _ in range(8):
        study.tell(trial := study.ask(asked), trial.params["gamma"])
    for _ in range(running):
        study.ask(asked)
    with patch.object(proposals, "Surrogate", wraps=proposals.Surrogate) as fitted:
        drawn = {str(study.ask(asked).params) for _ in range(12)}
    assert (fitted.call_count, len(drawn)) == (fits, 12)


def test_the_remote_gaussian_process_chooses_what_optunas_does_without_loading_torch():
    script = (
        "import json, sys, optuna; from hpo.samplers.remote_gp import RemoteGPSampler\n"
        "study = optuna.create_study(sampler=RemoteGPSampler(seed=1))\n"
        "study.optimize(lambda trial: trial.suggest_float('x', -3, 5) ** 2, 13)\n"
        "print(json.dumps(['torch' in sys.modules, [each.value for each in study.trials]]))"
    )
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=1))
    study.optimize(lambda trial: trial.suggest_float("x", -3, 5) ** 2, 13)
    loaded, values = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert not loaded and values == pytest.approx([each.value for each in study.trials])


def test_defaults_that_are_no_mapping_are_refused():
    with pytest.raises(hpo.InputError, match="defaults is"):
        hpo.Sampler(defaults=[1e-3])


def test_our_distribution_of_choices_can_be_stored_by_optuna():
    ours = distribution(choice("kind", ("a", "b"), "a", ""))
    stored = optuna.distributions.distribution_to_json(ours)
    assert optuna.distributions.json_to_distribution(stored) == ours
