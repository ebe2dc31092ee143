"""Set-aside trials, the defaults, the gain and known starting points, in real studies."""

import sys
from collections import Counter
from pathlib import Path

import optuna
import pytest

import hpo
from hpo.service.planning import draft_study
from tests.support.markets import frame
from tests.support.product import ROOT, market_study, toy_study

GYM = {"kind": "gym", "env": "CartPole-v1", "eval_episodes": 2}


def resuming(mode, name="toy", **keys):
    command = [sys.executable, "-S", str(ROOT / "tests/support/resumer.py"), mode]
    task = {"kind": "command", "command": command}
    return toy_study(
        name, task, 12, **{"training": {"epochs": 6}, "score": "last", "search": {"seed": 1}} | keys
    )


def starts(workspace):
    lines = (workspace.folder / "starts.txt").read_text().splitlines()
    return [tuple(map(int, line.split())) for line in lines]


def outcome(trials):
    return [(t.params, t.state, [epoch.score for epoch in t.epochs]) for t in trials]


def plan_of(workspace, **keys):
    spec = {"name": "planned", "task": {"kind": "market", "dataset": "planted"}, **keys}
    return draft_study(spec, workspace.context(), workspace.folder).plan


def test_comebacks_go_on_from_checkpoints_and_repeat_across_restarts(workspace):
    study, whole = workspace.run(resuming("resumes"), workers=1)
    assert any(done for _, done in starts(workspace))
    assert any(t.state == "complete" and t.attempts > 1 for t in whole)
    assert (study.trials.running, study.set_aside, study.trials.ended) == (0, 0, 12)
    assert len(list(workspace.home.glob("studies/*/*/checkpoints"))) == 1

    local = workspace.local()
    local.submit_file(workspace.write(resuming("resumes", "again")))
    for total in (4, 8, 11):
        workspace.drive(lambda total=total: local.study("again").trials.total >= total, workers=1)
    assert " paused" in workspace.hpo("show", "again").stdout
    workspace.drive(workers=1)
    assert outcome(local.trials("again").items) == outcome(whole)

    for mode in ("runs-ahead", "corrupt"):
        assert outcome(workspace.run(resuming(mode, mode), workers=1)[1]) == outcome(whole)


@pytest.mark.parametrize(("mode", "most"), [("saves-nothing", 0), ("starts-again", 3)])
def test_a_trainer_that_does_not_resume_is_pruned_for_good(workspace, mode, most):
    study, _ = workspace.run(resuming(mode), workers=1)
    repeated = sum(count - 1 for count in Counter(seed for seed, _ in starts(workspace)).values())
    assert min(most, 1) <= repeated <= most
    assert study.trials.pruned > 3


def test_a_trainer_commands_gain_is_in_the_result_the_summary_and_the_report(workspace):
    space = {"x": {"low": 0.0, "high": 9.0, "default": 0.0}}
    study, _ = workspace.run(resuming("resumes", space=space, finalists={}))
    gain = workspace.json("show", "toy")["result"]["tuning_gain"]
    assert 0 < gain["low"] < gain["score"] < gain["high"]
    assert gain["score"] == pytest.approx(study.result.params["x"], abs=0.6)
    assert "Tuning was worth it" in workspace.hpo("show", "toy").stdout
    assert "Tuning was worth it" in workspace.local().report("toy")


@pytest.mark.parametrize("kind", ["gym", "market", "refits"])
def test_a_test_compares_the_winner_with_defaults_that_cannot_learn(workspace, kind):
    frame(5_000).to_csv(workspace.folder / "bars.csv", index=False)
    spec = market_study(
        task={"min_trades": 0} | ({"refit": "3y"} if kind == "refits" else {}),
        budget={"trials": 2},
        finalists={"count": 1, "seeds": 2},
        search={"enqueue": [{"learning_rate": 3e-3}]},
    )
    spec["space"] = spec["space"] | {"learning_rate": {"choices": [1e-9, 3e-3], "default": 1e-9}}
    spec["training"] = spec["training"] | {"steps": 3_200, "steps_per_update": 8}
    if kind == "gym":
        spec["task"] = GYM
    else:
        spec["space"] |= {"batch_size": 128, "n_steps": 1}
    result = workspace.run(spec)[0].result
    gain, trained = result.tuning_gain, result.trained_gain
    assert [(each.trial, each.defaults) for each in result.finalists] == [(0, False), (1, True)]
    assert gain.low < trained.low < gain.score == trained.score < trained.high < gain.high
    assert gain.score > 0
    assert ("unseen episodes" if kind == "gym" else "test bars") in result.tuning


def test_enqueued_configurations_come_first_with_defaults_for_the_rest(workspace):
    space = {"x": {"low": 0.0, "high": 1.0, "default": 0.1}, "on": {"choices": [False, True]}}
    search = {"enqueue": [{"x": 0.25}, {"on": "yes"}]}
    _, trials = workspace.run(toy_study(space=space, search=search))
    expected = [{"x": 0.25, "on": False}, {"x": 0.1, "on": True}, {"x": 0.1, "on": False}]
    assert [trial.params for trial in trials[:3]] == expected


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"learning_rte": 1e-4}, "search.enqueue.0.learning_rte is not .* 'learning_rate'"),
        ({"learning_rate": 0.5}, "is 0.5, .* 0.0003, or widen space.learning_rate"),
        ({"learning_rate": "fast"}, "Use a number from 1e-05 to 0.0003"),
        ({"value_head": ["qr"]}, "Use one of"),
        ({"num_atoms": 101}, "only with another value of value_head"),
    ],
)
def test_a_wrong_enqueued_value_is_named(workspace, entry, message):
    with pytest.raises(hpo.InputError, match=message):
        plan_of(workspace, search={"enqueue": [entry]})


def test_a_warm_start_from_stock_optuna_leaves_its_file_alone(workspace):
    old = workspace.folder / "old.db"
    stock = optuna.create_study(storage=f"sqlite:///{old}", study_name="old", direction="minimize")
    for x in (0.9, 0.31, 1.7, 0.5):
        stock.enqueue_trial({"x": x})
    stock.optimize(lambda t: abs(t.suggest_float("x", 0, 2) - 0.3) + t.suggest_int("y", 0, 0), 4)
    before = old.read_bytes()
    spec = toy_study(trials=8, warm_start={"optuna": "sqlite:///old.db", "study": "old"})
    _, trials = workspace.run(spec)
    assert [trial.params for trial in trials[:2]] == [{"x": 0.31}, {"x": 0.5}]
    assert old.read_bytes() == before

    Path(workspace.folder, "text.db").write_text("not a database")
    for source, message in [
        ({"optuna": "old.db", "study": "olde"}, "Did you mean 'old'"),
        ({"optuna": "sqlite:///gone.db", "study": "old"}, "which is no file"),
        ({"optuna": "text.db", "study": "old"}, "not a database that Optuna"),
        ({"optuna": "postgresql://me:secret@host/db", "study": "old"}, "is not a SQLite file"),
        ({"optuna": "old.db"}, "warm_start.study is missing"),
    ]:
        with pytest.raises(hpo.InputError, match=message) as refusal:
            workspace.run(spec | {"name": "other", "warm_start": source})
        assert "secret" not in str(refusal.value)
    with pytest.raises(hpo.InputError, match="cannot be given in a request"):
        draft_study(spec | {"task": {"kind": "external"}}, workspace.context(), None)
    old.unlink()
    assert workspace.run(spec)[0].state == "finished"


def test_a_long_budget_buys_steps_and_seeds_unless_the_file_settles_them(workspace):
    def bought(**keys):
        spec = plan_of(workspace, task=GYM, **keys).spec
        return spec.training.steps, spec.finalists.seeds

    minutes, hour, night = (bought(budget={"time": time}) for time in ("5m", "1h", "8h"))
    assert minutes == (50_000, 3)
    assert minutes[0] < hour[0] < night[0]
    assert hour[1] < night[1]
    given = {"training": {"steps": 9_000}, "finalists": {"seeds": 2}}
    assert bought(budget={"time": "8h"}, **given) == (9_000, 2)
    assert bought(budget={"time": "8h", "trials": 9}) == minutes
    assert bought(budget={"time": "8h", "trial_time": "1m"})[0] == minutes[0]


def test_what_cannot_bind_is_not_searched_and_hpo_space_says_why(workspace):
    def idle(**keys):
        return {each.name for each in plan_of(workspace, **keys).space.dimensions if each.idle}

    assert idle() == {"buffer_size"}
    assert idle(training={"steps": 80_000}) == set()
    assert idle(space={"kelly_floor": 1, "hindsight_ratio": 1}) == {
        *("buffer_size", "n_steps", "gae_lambda"),
        *("kelly_fraction", "kelly_window", "kelly_min_trades"),
    }
    free = {"kind": "market", "dataset": "planted", "fee_bps": 0, "spread_bps": 0}
    assert "transaction_cost_multiplier" in idle(task=free)
    short = plan_of(workspace, task=GYM, agent="ppo", training={"steps": 8_000})
    assert short.space.by_name["rollout_steps"].high == 100

    listed = workspace.json("space")
    assert len(listed) == 39
    assert [each["name"] for each in listed if each["idle"]] == ["buffer_size"]
    spec = {"name": "short", "task": GYM, "training": {"steps": 2_000}}
    said = workspace.hpo("space", "--file", workspace.write(spec)).stdout
    assert "buffer_size is not searched here: a trial's 2,000 steps never fill" in said
