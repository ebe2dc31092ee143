import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from benchmarks.failures import FAULTS, SETTLED, simulate
from benchmarks.simulation import simulated_plan
from hpo.analysis.failures import SIGNIFICANT, _fisher, suspects
from hpo.controller.search import History
from hpo.reporting.sentences import failure_sentence
from hpo.schemas.run import Scoring, Stop
from tests.support.markets import RAINBOW
from tests.support.runs import LINE, trial_of
from trials.common.contract import Epoch


def findings(fails, seed=0, count=100, reason="crashed"):
    rng, trials = random.Random(seed), []
    for number in range(count):
        params = RAINBOW.configure({d.name: d.value_at(rng.random()) for d in RAINBOW.dimensions})
        trials.append(trial_of(number, params))
        trials[-1].end(Stop(reason, "") if fails(params, rng) else Stop())
    return [each for each in suspects(trials, RAINBOW) if each.p_value < SIGNIFICANT], trials


@given(table=st.lists(st.integers(1, 150), min_size=4, max_size=4))
def test_the_exact_test_is_fishers_where_failures_exceed_their_share(table):
    a, b, c, d = table
    expected = fisher_exact([[a, b], [c, d]], alternative="greater").pvalue
    assert _fisher(a, a + b, a + c, sum(table)) == pytest.approx(expected if a * d > b * c else 1)


def test_a_conditional_dimension_is_tested_only_where_it_is_active():
    (found,), trials = findings(lambda params, _: params.get("num_atoms", 0) > 150, count=150)
    assert (found.param, found.low, found.other_failed) == ("num_atoms", 151, 0)
    assert found.trials + found.other_trials == sum("num_atoms" in trial.params for trial in trials)


def test_two_faults_are_both_found():
    found, _ = findings(lambda p, _: p["encoder"] == "attention" or p["learning_rate"] > 2e-4)
    assert [(each.param, each.high) for each in found] == [
        ("encoder", None),
        ("learning_rate", None),
    ]


def test_lost_workers_are_held_against_nothing():
    assert findings(lambda params, _: params["value_head"] == "qr", reason="lost")[0] == []


def test_random_failures_are_rarely_blamed_on_anything():
    blamed = sum(bool(findings(lambda _, rng: rng.random() < 0.15, seed)[0]) for seed in range(50))
    assert blamed <= 6


SPACE = simulated_plan(agent="none", space=LINE).space


def test_the_best_trials_that_a_long_history_keeps_do_not_make_the_others_look_guilty():
    rng, trials = random.Random(0), []
    for number in range(1_000):
        trials.append(trial_of(number, {"x": (x := rng.random())}, score=x))
        trials[-1].end(Stop("crashed", "") if rng.random() < 0.3 else Stop())
    (history := History(trials)).trim(sign=1)
    every, recent = (suspects(each, SPACE)[0].p_value for each in (history, history.recent()))
    assert every < SIGNIFICANT < recent


@pytest.mark.parametrize(("risk_when_high", "blamed"), [(0.05, False), (0.3, True)])
def test_good_values_are_not_blamed_for_running_long_enough_to_meet_accidents(
    risk_when_high, blamed
):
    rng, trials = random.Random(0), []
    for number in range(300):
        trials.append(trial := trial_of(number, {"x": (x := rng.random())}))
        for epoch in range(1, 9 if x > 0.5 else 2):
            if rng.random() < (risk_when_high if x > 0.5 else 0.05):
                trial.end(Stop("crashed", ""))
                break
            trial.record(Epoch(epoch=epoch, score=x), Scoring("last"))
        else:
            trial.end(Stop() if x > 0.5 else Stop("outperformed", ""))
    assert (suspects(trials, SPACE)[0].p_value < SIGNIFICANT) == blamed


@pytest.mark.parametrize("name", ["c51", "batch above 144, always"])
def test_search_names_a_fault_and_steers_away(name):
    done, *others = (simulate(FAULTS[name], seed) for seed in range(4))
    (found,) = done.study.progress.failures
    assert found.param == FAULTS[name].param
    late = [trial.state for study in (done, *others) for trial in study.trials[SETTLED:]]
    assert late.count("failed") <= 0.07 * len(late)
    if name == "c51":
        assert {(t.reason, t.last_epoch) for t in done.trials if t.state == "failed"} == {
            ("dead_gradient", 2)
        }
        assert failure_sentence(found).startswith(
            f"value_head = c51: {found.failed} of {found.trials} trials failed, "
            "dead gradient at epoch 2; others 0 of"
        )
