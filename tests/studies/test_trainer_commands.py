"""What becomes of a trial whose trainer misbehaves."""

import re

import psutil
import pytest

from hpo.backends.logs import MOST_BYTES
from hpo.storage.change import changing
from tests.support.product import toy_study, trainer


def one_trial(workspace, mode, pause=0.0, **budget):
    spec = toy_study(
        task={"kind": "command", "command": trainer(mode, pause)}, budget={"trials": 1, **budget}
    )
    _, (trial,) = workspace.run(spec)
    return trial, workspace.local().log("toy", 0)


@pytest.mark.parametrize(
    ("mode", "state", "reason", "evidence", "attempts"),
    [
        ("garbage", "failed", "crashed", "without reporting an epoch", 1),
        ("silent", "failed", "crashed", "without reporting an epoch", 1),
        ("raise", "failed", "crashed", "RuntimeError: the trainer is broken", 1),
        ("segfault", "failed", "crashed", "signal 11", 1),
        ("nan", "failed", "non_finite", "score was nan in epoch 1", 1),
        ("allocate", "failed", "out_of_memory", "MemoryError", 1),
        ("killed", "pruned", "lost", "5 attempts in a row", 5),
        ("killed-once", "complete", None, "", 2),
        ("disk", "complete", None, "", 2),
    ],
)
def test_each_death_has_its_reason_and_its_evidence(
    workspace, mode, state, reason, evidence, attempts
):
    trial, _ = one_trial(workspace, mode)
    assert (trial.state, trial.reason, trial.attempts) == (state, reason, attempts)
    assert evidence in (trial.detail or "")


def test_a_kill_with_the_memory_full_is_out_of_memory(workspace):
    workspace.configure(limits={"worker_bytes": 350_000_000})
    trial, _ = one_trial(workspace, "hoard")
    assert trial.reason == "out_of_memory"
    assert "of the 0.35 GB" in trial.detail


def test_a_gigabyte_of_output_leaves_a_bounded_log_with_both_ends(workspace):
    trial, log = one_trial(workspace, "gigabyte")
    assert (trial.state, len(trial.epochs)) == ("complete", 3)
    assert len(log) <= MOST_BYTES
    assert "first line" in log
    assert '{"epoch": 3' in log


@pytest.mark.parametrize(("mode", "reason"), [("grandchild", None), ("hang", "hung")])
def test_no_process_outlives_its_trial(workspace, mode, reason):
    local, survivors = workspace.local(), []
    task = {"kind": "command", "command": trainer(mode)}
    local.submit_file(
        workspace.write(toy_study(task=task, budget={"trials": 2, "epoch_time": "1.5s"}))
    )

    def second_has_begun():
        # With one worker, which is still alive: closing the controller would hide a stray.
        if begun := local.study("toy").trials.total == 2:
            survivors.append(
                psutil.pid_exists(int(re.search(r"grandchild (\d+)", local.log("toy", 0))[1]))
            )
        return begun

    workspace.drive(second_has_begun, workers=1)
    assert (local.trial("toy", 0).reason, survivors) == (reason, [False])


def test_a_trainer_gets_none_of_our_secrets(workspace, monkeypatch):
    for name in ("HPO_TOKEN", "HPO_READ_TOKEN", "HPO_DB", "PGPASSWORD"):
        monkeypatch.setenv(name, "hunter2")
    workspace.configure(gpus=[], backend={"kind": "local"})
    _, log = one_trial(workspace, "environment")
    assert '"CUDA_VISIBLE_DEVICES": ""' in log
    assert '"PYTHONUNBUFFERED": "1"' in log
    assert "hunter2" not in log


def test_a_trial_past_its_time_is_too_slow_and_keeps_its_score(workspace):
    trial, _ = one_trial(workspace, "good", pause=1.0, trial_time="1.9s")
    assert (trial.state, trial.reason) == ("pruned", "too_slow")
    assert "budget.trial_time" in trial.detail


def test_a_time_budget_ends_the_search_and_leaves_the_finalists_room(workspace):
    task = {"kind": "command", "command": trainer(pause=0.1)}
    study, trials = workspace.run(
        toy_study(task=task, budget={"time": "6s"}, finalists={"count": 2, "seeds": 2})
    )
    assert study.state == "finished"
    assert study.result.validation.seeds
    assert len(trials) > 3
    assert {trial.reason for trial in trials} <= {None, "outperformed", "budget", "too_slow"}


def test_an_extension_with_no_time_left_keeps_the_result_and_its_policy(workspace):
    task = {"kind": "command", "command": trainer(pause=0.1)}
    spec = toy_study(
        task=task, budget={"trials": 2, "time": "1h"}, finalists={"count": 1, "seeds": 1}
    )
    before, _ = workspace.run(spec)
    with changing(workspace.context().database, "toy") as change:
        change.study.seconds = 3_600
    after, trials = workspace.run(spec | {"budget": {"trials": 9, "time": "1h"}})
    assert (after.state, after.result, len(trials)) == ("finished", before.result, 2)
    assert "earlier result stands" in after.message
    assert list(workspace.home.glob("studies/*/finalist-0/checkpoints/model.txt"))
