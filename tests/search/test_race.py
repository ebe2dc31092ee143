import random
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from benchmarks.simulation import simulated_plan
from hpo.schemas.run import Scoring, Stop
from hpo.selection.race import Race
from hpo.selection.result import estimate_gain
from hpo.selection.room import Room
from hpo.selection.seeds import fit_seeds
from hpo.service.planning import draft_study
from tests.support.runs import rerun_of, simulation, trial_of
from trials.common.contract import Epoch


def study(level, noise=0.05, default=0.2, *, shared_luck=False, **keys):
    def trainer(trial):
        luck = random.Random(trial.seed + (0 if shared_luck else trial.source)).gauss(0, noise)
        score = level(trial.params["x"]) + luck
        return (Epoch(epoch=n, score=score) for n in range(1, 5))

    space = {"x": {"low": 0.0, "high": 1.0, "default": default}}
    keys = {"budget": {"trials": 30}, "training": {"epochs": 4}} | keys
    done = simulation(trainer, space=space, resumes=True, **keys)
    return done.run(), done.result


def test_the_interval_is_students_and_widens_with_the_datas_error():
    winner, defaults = [3.1, 2.4, 4.0, 3.3], [1.9, 2.6, 2.2]
    gain = estimate_gain(winner=winner, defaults=defaults)
    expected = stats.ttest_ind(winner, defaults).confidence_interval(0.9)
    assert (gain.low, gain.high) == pytest.approx(tuple(expected))
    alone = estimate_gain(winner=[3], defaults=[1], data_error=0.5)
    assert (alone.score, alone.high) == pytest.approx((2, 2 + 0.5 * 1.644854))


def test_the_best_of_several_equal_finalists_seldom_seems_to_beat_the_defaults():
    rng, claims = random.Random(0), Counter()
    for _ in range(1_000):
        defaults, *finalists = ([rng.gauss(0, 1) for _ in range(3)] for _ in range(6))
        for best_of in (1, 5):
            gain = estimate_gain(winner=max(finalists, key=sum), defaults=defaults, best_of=best_of)
            claims[best_of] += gain.low > 0
    assert claims[5] < 100 < claims[1]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_real_gain_is_measured_on_seeds_that_chose_nothing(sign):
    task = {"kind": "command", "direction": "maximize" if sign > 0 else "minimize"}
    done, result = study(lambda x: sign * x, task=task)
    assert result.tuning.startswith("Tuning was worth it: on further seeds")
    assert result.tuning_gain.score == pytest.approx(result.params["x"] - 0.2, abs=0.12)
    further = [
        run for run in done.runs("finalist") if run.number >= done.study.progress.further_from
    ]
    assert Counter(run.trial for run in further) == {result.trial: 3, 0: 3}
    assert {run.score for run in further}.isdisjoint(result.validation.seeds)
    raced = [run for run in done.runs("finalist") if run not in further]
    seeds = [{run.seed for run in runs} for runs in (done.trials, raced, further)]
    assert len(set().union(*seeds)) == sum(map(len, seeds))
    assert len(seeds[2]) == 3


def test_rivals_get_the_same_seeds_so_that_luck_which_they_share_decides_nothing():
    for seed in range(3):
        done, result = study(lambda x: x, noise=10, shared_luck=True, search={"seed": seed})
        finalists = [done.trials[each.trial] for each in result.finalists]
        assert result.params["x"] == max(each.params["x"] for each in finalists)
        raced = done.runs("finalist")[: done.study.progress.further_from]
        seeds = sorted([r.seed for r in raced if r.trial == each.number] for each in finalists)
        assert all(own == seeds[-1][: len(own)] for own in seeds)


@pytest.mark.parametrize(("luck", "shared"), [(0, False), (5, True)])
def test_seeds_are_fitted_as_by_an_analysis_of_variance(luck, shared):
    table = np.array([[1.0, 2.0, 1.5], [3.0, 2.2, 3.4], [0.1, 0.9, 0.2]]) + luck * np.arange(3)
    fit = fit_seeds([(row, seed, table[row, seed]) for row in range(3) for seed in range(3)])
    within = table - table.mean(1, keepdims=True)
    left = within - within.mean(0) * shared
    assert fit.noise == pytest.approx(np.sqrt(table.var(1, ddof=1).mean()))
    assert fit.freedom == (4 if shared else 6)
    assert fit.error == pytest.approx(np.sqrt(np.square(left).sum() / fit.freedom))
    assert [*fit.merits.values()] == pytest.approx(left + table.mean(1, keepdims=True))


def test_the_defaults_can_win():
    _, result = study(lambda x: float(x == 0.2))
    assert (result.trial, result.tuning_gain.model_dump()) == (0, {"score": 0, "low": 0, "high": 0})
    assert "not worth it" in result.tuning


def test_the_defaults_race_even_when_the_search_ranked_them_last():
    _, result = study(lambda x: x, default=0.0, finalists={"count": 2, "seeds": 2})
    assert [(each.defaults, len(each.seeds)) for each in result.finalists] == [
        (False, 2),
        (True, 2),
        (False, 2),
    ]


def test_without_defaults_there_is_no_gain():
    _, result = study(lambda x: x, default=None)
    assert result.tuning_gain is None
    assert "give the dimensions a `default`" in result.tuning


def test_close_finalists_get_more_seeds_than_those_that_are_told_apart():
    _, close = study(lambda x: 0, noise=1)
    _, apart = study(lambda x: x, noise=1e-9)
    runs = [sum(len(each.seeds) for each in r.finalists) for r in (close, apart)]
    assert runs[0] >= 2 * runs[1] >= 2 * 6
    assert close.seed_noise == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize(("gain", "seeds"), [(1, 6), (100, 3)])
def test_a_gain_near_the_noise_gets_more_seeds_for_the_test(workspace, gain, seeds):
    spec = {"name": "a", "task": {"kind": "gym", "env": "CartPole-v1"}, "budget": {"trials": 40}}
    plan = draft_study(spec, workspace.context(), workspace.folder).plan
    candidates, runs = [trial_of(0, plan.defaults), trial_of(1, plan.defaults | {"gamma": 0.9})], []
    while candidate := Race(candidates, runs, plan).next_candidate(Room()):
        luck = (-0.5, 0.5)[sum(run.trial == candidate.number for run in runs) % 2]
        runs.append(run := rerun_of(len(runs), candidate.number))
        run.record(Epoch(epoch=1, score=gain * candidate.number + luck), Scoring())
        run.end(Stop())
    assert Counter(run.trial for run in runs) == {0: seeds, 1: seeds}


def test_of_trials_that_touch_a_ceiling_the_steadiest_are_the_finalists():
    def trainer(trial):
        return [Epoch(epoch=n, score=min(1, n * (0.5 + trial.params["x"] / 2))) for n in (1, 2)]

    keys = {"budget": {"trials": 12}, "training": {"epochs": 2}, "search": {"pruner": "none"}}
    done = simulation(trainer, **keys).run()
    steadiest = sorted(done.trials, key=lambda trial: -trial.params["x"])[:2]
    assert {t.number for t in steadiest} <= {each.trial for each in done.result.finalists}


def test_a_coarse_score_that_repeats_by_chance_does_not_end_the_race():
    plan = simulated_plan(agent="none", space={"x": {"low": 0.0, "high": 1.0}})

    def solved(number):
        trial = trial_of(number, {"x": number}, state="complete")
        trial.record(Epoch(epoch=1, score=1), Scoring("last"))
        return trial

    candidates = [solved(number) for number in range(3)]
    assert Race(candidates, [solved(n) for n in range(3)], plan).next_candidate(Room())


@pytest.mark.parametrize(("workers", "left"), [(1, 79), (2, 87), (3, 88), (50, 88)])
def test_a_last_batch_keeps_its_time_and_never_less_than_twice_its_longest_run(workers, left):
    room, batch = Room(100, workers), [1, 6] * 3
    assert room.before(batch) == Room(left, workers)
    assert Room(100 - left, workers).holds(batch) and not Room(99 - left, workers).holds(batch)
