import copy
import random
import statistics

import pytest

from benchmarks.simulation import Simulation, simulated_plan
from hpo.search.halving import rung_epochs
from hpo.search.history import RECENT
from hpo.search.search import Search
from hpo.search.trust import kept_share, rank_agreement
from trials.common.contract import Epoch

SPACE = {"x": {"low": 0.0, "high": 1.0}, "y": {"low": 0.0, "high": 1.0}}
GRID = {"x": {"low": 1, "high": 6}, "y": {"choices": [1, 2, 3]}, "z": {"choices": ["a", "b"]}}


def plan_of(trials=60, space=SPACE, **keys):
    keys = {"budget": {"trials": trials}, "training": {"epochs": 10}, "score": "last"} | keys
    return simulated_plan(agent="none", space=space, **keys)


def noisy(trial):
    rng = random.Random(trial.seed)
    return (Epoch(epoch=n, score=trial.params["x"] + rng.gauss(0, 0.3)) for n in range(1, 11))


def slow_starters(trial):
    """The higher x is, the worse until epoch 5 and the better after it."""
    return (Epoch(epoch=n, score=trial.params["x"] * (n - 5)) for n in range(1, 11))


def standings(*scores):
    return [(True, score) for score in scores]


@pytest.mark.parametrize(
    ("epochs", "first", "expected"),
    [(10, 1, [1, 3, 6]), (10, 2, [2, 4, 6]), (4, 2, [2, 3]), (2, 2, []), (100, 1, [10, 30, 60])],
)
def test_the_rungs(epochs, first, expected):
    assert rung_epochs(epochs, first) == expected


def test_a_trial_that_was_set_aside_comes_back_and_no_epoch_is_trained_twice():
    done, waited = Simulation(plan_of(), noisy, resumes=True), set()
    while done.step():
        aside = [trial for trial in done.trials if trial.set_aside]
        assert len(aside) == done.study.progress.set_aside <= 28
        assert all((trial.state, trial.reason) == ("running", None) for trial in aside)
        waited |= {trial.number for trial in aside}
    done.run()
    assert any(done.trials[number].state == "complete" for number in waited)
    assert done.epochs == sum(len(trial.epochs) for trial in done.trials) < 60 * 10 / 2
    assert done.study.progress.counts.running == done.study.progress.set_aside == 0
    assert {trial.reason for trial in done.trials} == {None, "outperformed"}


def test_a_trainer_that_does_not_resume_is_never_set_aside():
    done = Simulation(plan_of(), noisy)
    while done.step():
        assert done.trials[-1].state != "running"
    assert done.study.progress.counts.pruned > 20


def test_a_trainer_with_gradient_norms_is_diagnosed_before_it_is_set_aside():
    def dying(trial):
        dead = trial.params["y"] > 0.7
        return (e.model_copy(update={"grad_norm": 1.0 - dead}) for e in noisy(trial))

    done = Simulation(plan_of(), dying, resumes=True).run()
    assert {t.reason for t in done.trials if t.params["y"] > 0.7} == {"dead_gradient"}
    assert done.study.progress.failures[0].param == "y"


def test_agreement_is_somers_d():
    from scipy.stats import somersd

    early, late = [1, 1, 2, 5, 4, 3], [2, 1, 1, 3, 5, 4]
    found = rank_agreement(standings(*early), standings(*late))
    assert found == pytest.approx(somersd(late, early).statistic)


def test_more_go_on_from_a_rung_that_has_misled():
    early = dict(enumerate(standings(*range(20))))
    reversed_later = dict(enumerate(standings(*range(20, 0, -1))))
    assert kept_share(0.6, early, [early]) < kept_share(0.6, early, []) == 0.6
    assert kept_share(0.5, early, [reversed_later]) == 1


@pytest.mark.parametrize("resumes", [True, False])
def test_slow_starters_win_once_the_study_has_learnt_to_doubt_early_scores(resumes):
    found = [
        Simulation(plan_of(search={"seed": seed}), slow_starters, resumes=resumes).run()
        for seed in range(3)
    ]
    assert statistics.fmean(done.study.progress.leader.best.params["x"] for done in found) > 0.85


@pytest.mark.parametrize(
    ("space", "keys"),
    [
        (GRID, {}),
        (GRID, {"search": {"sampler": "tpe"}}),
        (GRID, {"search": {"pruner": "median"}}),
        (SPACE, {"budget": {"trials": RECENT + 15}, "training": {"epochs": 2}}),
    ],
    ids=["auto", "tpe", "median", "past-the-history"],
)
def test_every_suggestion_is_the_same_ahead_of_time_and_after_a_restart(space, keys):
    plan = plan_of(45, space, **keys)
    done = Simulation(plan, lambda t: list(noisy(t))[: plan.training.epochs], resumes=True)
    train, checked = done._train, 0

    def sampling_ahead(trial, most_epochs):
        done.search.prepare()
        train(trial, most_epochs)

    done._train = sampling_ahead
    while done.step():
        if len(done.trials) > plan.trials - 45:
            restarted = Search(copy.copy(done.study), done.trials)
            assert restarted.prepare() == done.search.prepare()
            assert restarted.upcoming(999, set()) == done.search.upcoming(999, set())
            checked += 1
    assert checked >= 45


def test_a_time_budget_is_kept_and_nearly_all_used():
    done = Simulation(plan_of(budget={"time": 320}), noisy, resumes=True).run()
    assert len(done.trials) > 32
    assert done.study.progress.counts.complete >= 4
    assert len(done.result().finalists) >= 4
    assert 290 <= done.epochs <= 320
