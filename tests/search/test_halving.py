import random
import statistics

import pytest

from hpo.analysis.ranking import best_distinct, kept_share, rank_agreement, search_rank
from hpo.schedulers.halving import rung_epochs
from hpo.schemas.run import Scoring
from tests.support.runs import simulation, trial_of
from trials.common.contract import Epoch

SPACE = {"x": {"low": 0.0, "high": 1.0}, "y": {"low": 0.0, "high": 1.0}}
GRID = {"x": {"low": 1, "high": 6}, "y": {"choices": [1, 2, 3]}, "z": {"choices": ["a", "b"]}}


def study(trainer, trials=60, space=SPACE, **keys):
    return simulation(
        trainer, trials, space, **{"training": {"epochs": 10}, "score": "last"} | keys
    )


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


def test_a_steady_curve_outranks_one_lucky_epoch():
    scoring, trials = Scoring("best", epochs=5), []
    for curve in ([9, 379, 189, 172, 203], [20, 150, 290, 310, 330], [9, 20, 340, 30, 25]):
        trials.append(trial := trial_of(len(trials), {"x": len(trials)}, state="complete"))
        for number, score in enumerate(curve, 1):
            trial.record(Epoch(epoch=number, score=score), scoring)
    assert [search_rank(each, scoring)[3] for each in trials] == [291, 320, 185]
    assert [each.score for each in best_distinct(trials, scoring, 2)] == [379, 330]


def watched(done):
    """Runs the study, and returns the numbers of the trials that were ever paused."""
    waited = set()

    def look():
        paused = [trial for trial in done.trials if trial.state == "paused"]
        assert len(paused) == done.study.progress.paused <= 28
        assert all(trial.reason is None for trial in paused)
        waited.update(trial.number for trial in paused)

    done.run(until=look)
    return waited


def test_a_paused_trial_resumes_and_no_epoch_is_trained_twice():
    waited = watched(done := study(noisy, resumes=True))
    assert any(trial.state == "complete" for trial in done.trials if trial.number in waited)
    assert done.epochs == sum(len(trial.epochs) for trial in done.trials) < 60 * 10 / 2
    assert done.study.progress.counts.running == done.study.progress.paused == 0
    assert {trial.reason for trial in done.trials} == {None, "outperformed"}


def test_a_trainer_that_does_not_resume_is_never_paused():
    assert not watched(done := study(noisy))
    assert done.study.progress.counts.pruned > 20


def test_a_trainer_with_gradient_norms_is_diagnosed_before_it_is_paused():
    def dying(trial):
        dead = trial.params["y"] > 0.7
        return (e.model_copy(update={"grad_norm": 1.0 - dead}) for e in noisy(trial))

    done = study(dying, resumes=True).run()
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
        study(slow_starters, search={"seed": seed}, resumes=resumes).run() for seed in range(3)
    ]
    assert statistics.fmean(done.study.progress.leader.best.params["x"] for done in found) > 0.85


@pytest.mark.parametrize(
    ("space", "trials", "keys"),
    [
        (GRID, 30, {}),
        (GRID, 20, {"search": {"sampler": "tpe", "pruner": "median"}}),
        (GRID, 36, {"search": {"sampler": "grid", "pruner": "asha"}}),
        (SPACE, 20, {"search": {"sampler": "cmaes", "pruner": "none"}}),
        (SPACE, 12, {"search": {"sampler": "qmc"}}),
        (SPACE, 70, {"training": {"epochs": 2}}),
    ],
    ids=["auto", "tpe", "grid", "cmaes", "qmc", "past-the-history"],
)
def test_a_study_whose_controller_keeps_restarting_ends_as_an_unbroken_one(
    space, trials, keys, monkeypatch
):
    monkeypatch.setattr("hpo.controller.search.RECENT", 40)
    monkeypatch.setattr("hpo.controller.search.ELITE", 5)
    monkeypatch.setattr("hpo.storage.queries.history.__defaults__", (40, 5))

    def trainer(work):
        return list(noisy(work))[: work.training.epochs]

    whole, broken = (study(trainer, trials, space, resumes=True, **keys) for _ in range(2))
    broken.run(until=lambda: broken.study.progress.counts.total >= trials - 30)
    restarts = 0
    while broken.active:
        broken.run(until=lambda goal=broken.epochs + 7: broken.epochs >= goal)
        restarts += 1
    assert restarts >= 5
    assert [(t.params, t.state, t.epochs) for t in broken.trials] == [
        (t.params, t.state, t.epochs) for t in whole.run().trials
    ]


def test_a_time_budget_is_kept_and_nearly_all_used():
    done = study(noisy, budget={"time": 320}, resumes=True).run()
    assert len(done.trials) > 32
    assert done.study.progress.counts.complete >= 4
    assert len(done.result.finalists) >= 4
    assert 290 <= done.epochs <= 320


def exact(trial):
    return noisy(trial.model_copy(update={"seed": 0}))


@pytest.mark.parametrize(("trainer", "least", "most"), [(exact, 280, 300), (noisy, 200, 240)])
def test_only_a_trainer_that_heeds_its_seed_has_time_kept_back_for_a_race(trainer, least, most):
    done = study(trainer, budget={"time": 320}, resumes=True).run()
    assert least <= sum(len(trial.epochs) for trial in done.trials) <= most
    assert [len(run.epochs) for run in done.runs("seed_check")] == (
        [3, 3] if trainer is exact else [1]
    )
    assert (done.result.seed_noise is None) == (trainer is exact)
