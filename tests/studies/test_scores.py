"""Which of a trainer's reports make its score, and how thousands of them become epochs."""

import statistics
import sys

import optuna
import pytest

from benchmarks.simulation import simulated_plan
from hpo.controller.search import Search
from hpo.controller.stage import Stage
from hpo.storage.change import Writes, changing
from hpo.storage.study import Study
from tests.support.product import toy_study
from tests.support.runs import trial_of
from trials.common.contract import Epoch, Report
from trials.rl.work import Assignment
from trials.runners.epochs import Spans

SPACE = {"x": {"low": 0.0, "high": 1.0}}


def script(code, pattern, *arguments):
    command = [sys.executable, "-S", "-c", "import os, sys, time\n" + code, *arguments]
    return {"kind": "command", "command": command, "score_pattern": pattern}


def study_of(task, **keys):
    return toy_study(task=task, **{"trials": 1, "training": {}} | keys)


@pytest.mark.parametrize(
    ("rule", "expected"), [(None, 18.5), ("mean", 34.5), ("best", 500), ("last", 19)]
)
def test_by_default_a_script_is_scored_on_its_last_tenth(workspace, rule, expected):
    task = script("for n in range(20): print('return', n or 500)", "return ([0-9.]+)")
    study, _ = workspace.run(study_of(task, score=rule))
    assert (study.best.score, study.settings["score"]) == (expected, rule or "tail")


@pytest.mark.parametrize(
    ("printed", "reason", "score"),
    [
        ("0.9 nan", "non_finite", None),
        ("0.9 NA", "non_finite", None),
        ("nan nan", "non_finite", None),
        ("nan 2e-05", None, 2e-05),
    ],
)
def test_a_script_that_diverges_fails_but_one_may_start_unscored(workspace, printed, reason, score):
    task = script("for word in sys.argv[1].split(): print('a:', word)", "a: ([0-9.]+)", printed)
    _, (trial,) = workspace.run(study_of(task))
    assert (trial.reason, trial.score) == (reason, score)


def test_a_progress_bars_score_counts_once_however_often_it_is_drawn(workspace):
    code = """
for loss, draws in ((0.9, 50), (0.6, 50), (0.2, 1)):
    for n in range(draws): print(f"\\r{n}/50 [val_loss={loss}]", end="", flush=True)
print("\\nval_loss=0.2", end="\\r\\n")
"""
    _, (trial,) = workspace.run(study_of(script(code, "val_loss=([0-9.]+)")))
    assert [each.score for each in trial.epochs] == [0.9, 0.6, 0.2, 0.2]


def test_a_script_that_resumes_by_itself_keeps_its_spans_of_steps(workspace):
    code = """
first = 71 if os.path.exists("began") else 1
for n in range(first, 81):
    print(n, n)
    if (first, n) == (1, 70): open("began", "w"); time.sleep(0.5); os.kill(os.getpid(), 9)
"""
    _, (trial,) = workspace.run(study_of(script(code, r"^(?P<step>\d+) (\S+)")))
    assert (trial.attempts, trial.score) == (2, 75.5)


def test_an_ambiguous_line_stops_the_study_and_its_mended_file_runs(workspace):
    task = script("print('acc: 0.99 - val_acc: 0.7')", "acc: ([0-9.]+)")
    study, trials = workspace.run(study_of(task, trials=9), workers=1)
    assert (study.state, study.best, len(trials)) == ("failed", None, 1)
    assert "acc: 0.99 - val_acc: 0.7" in study.error and "'val_acc: ([0-9.]+)'" in study.error
    mended, _ = workspace.run(study_of(task | {"score_pattern": "val_acc: ([0-9.]+)"}))
    assert mended.best.score == 0.7


def test_curves_by_step_have_the_same_epochs_however_often_they_print(on_both):
    code = "for s in range(0, 8001, int(sys.argv[1])): print(f'step={s} return={s / 100}')"
    task = script(code, r"step=(?P<step>\d+) return=([0-9.]+)", "{x}")
    spec = study_of(task, trials=2, space={"x": {"choices": [2, 200]}})
    _, trials = on_both.run(spec, workers=1)
    url = on_both.context().database.url.render_as_string(hide_password=False)
    for trial, stock in zip(
        trials, optuna.load_study(study_name="toy", storage=url).trials, strict=True
    ):
        assert [each.metrics["step"] for each in trial.epochs] == list(range(1000, 8001, 1000))
        assert trial.score == pytest.approx((7000 + trial.params["x"] + 8000) / 200)
        assert stock.intermediate_values == {each.epoch: each.score for each in trial.epochs}


@pytest.mark.parametrize("pattern", [r"(?P<step>\d+): (\S+)", r"\d+: (\S+)"])
def test_later_trials_are_pruned_on_the_spans_of_the_first(workspace, pattern):
    task = script("for n in range(1, 1201): print(f'{n}: {sys.argv[1]}')", pattern, "{x}")
    enqueue = [{"x": x} for x in (0.9, 0.8, 0.7, 0.1)]
    _, trials = workspace.run(study_of(task, trials=4, search={"enqueue": enqueue}), workers=1)
    assert [trial.state for trial in trials] == ["complete"] * 3 + ["pruned"]
    assert len(trials[3].epochs) / len(trials[0].epochs) == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize(
    "steps", ["1_000_000 + n", "100 * (2 - n % 2)", "7", "n - 3 * (n % 4 == 0 and n > 8)"]
)
def test_steps_may_begin_high_begin_again_stand_still_or_come_out_of_turn(workspace, steps):
    task = script(f"for n in range(1, 81): print({steps}, n)", r"^(?P<step>\d+) (\S+)")
    _, (trial,) = workspace.run(study_of(task))
    assert (len(trial.epochs), trial.score) == (8, pytest.approx(75.5, abs=0.6))


def test_a_long_span_is_no_hang(workspace):
    code = "print('0 0\\n1000 0')\nfor n in range(1, 26): time.sleep(0.1); print(1000 + n, n)"
    task = script(code, r"^(?P<step>\d+) (\S+)")
    _, (trial,) = workspace.run(study_of(task, budget={"trials": 1, "epoch_time": "1.5s"}))
    assert trial.state == "complete" and 2.4 < trial.seconds < 30


def recorded(scores, first=1, **fields):
    """Passes reports through their spans to a trial, as a worker and its controller do."""
    plan = simulated_plan(agent="none", space=SPACE, score="tail")
    spans = Spans(Assignment(params={}, seed=0, **fields))
    trial, study = trial_of(0, epochs=list(fields.get("recorded", ()))), Study("a", {}, plan, "")
    stage = Stage(study, None, lambda: Writes(study))
    epochs = (Epoch(epoch=number, score=score) for number, score in enumerate(scores, first))
    for report in [*(each for epoch in epochs for each in spans.add(epoch)), *spans.finish()]:
        stage.on_report(trial, report)
    return trial


@pytest.mark.parametrize(("count", "span"), [(3, 1), (1_000, 1), (1_001, 2), (4_999, 8)])
@pytest.mark.parametrize("studys_span", [1, 4, 64])
def test_epochs_are_the_plain_means_of_spans_whatever_came_before(count, span, studys_span):
    scores = [n * 7 % 11 for n in range(count)]
    plain = [statistics.fmean(scores[at : at + span]) for at in range(0, count, span)]
    assert [each.score for each in recorded(scores, span=studys_span).epochs] == plain


def test_a_resumed_trial_that_outgrows_its_span_keeps_its_earlier_epochs():
    before = recorded(range(900))
    assert recorded(range(900, 1_200), 901, recorded=before.epochs).epochs == (
        recorded(range(1_200)).epochs
    )


def test_an_attempt_that_starts_afresh_is_not_scored_on_the_lost_ones_epochs(on_both):
    code = """
if not os.path.exists("began"):
    open("began", "w"); print("a 1\\na 2\\na 99"); time.sleep(0.5); os.kill(os.getpid(), 9)
print("a 5")
"""
    _, (trial,) = on_both.run(study_of(script(code, r"a (\d+)")))
    assert (trial.attempts, trial.score, len(trial.epochs)) == (2, 5, 1)
    url = on_both.context().database.url.render_as_string(hide_password=False)
    assert optuna.load_study(study_name="toy", storage=url).trials[0].intermediate_values == {1: 5}


def test_a_rung_follows_an_epoch_that_is_reported_again(workspace):
    local, spec = workspace.local(), toy_study(trials=9, training={"epochs": 4})
    local.submit_file(workspace.write(spec))
    with changing(local.context.database, "toy") as change:
        search = Search(change.study, None, lambda: Writes(change.study), change.flushed())
    trials = [search.ask() for _ in range(5)]

    def report(number, score):
        search.on_report(trials[number], Report(epoch=Epoch(epoch=2, score=score)))
        return trials[number].state

    assert [report(number, 9) for number in range(3)] == ["running"] * 3
    assert report(3, 5) == "pruned"
    for number in range(3):
        report(number, 1)
    assert report(4, 2) == "running"
