"""The `hpo` command, in processes of its own."""

import csv
import io
import signal
import subprocess
import sys

import pytest

from tests.support.markets import frame
from tests.support.postgres import free_port
from tests.support.product import ROOT, market_study, named, toy_study, trainer, wait_for


def test_help_and_the_api_load_no_torch():
    code = (
        "import sys, hpo.cli.app; assert 'optuna' not in sys.modules;"
        "import hpo.server.app; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"budgt": {}}, "Did you mean 'budget'"),
        ({"space": {"gamma": {"low": 0.99, "high": 0.9}}}, "empty range"),
        ({"task": {"kind": "market", "data": "nowhere.csv"}}, "no such file"),
        ({"task": {"kind": "market", "data": "short.csv"}}, "at least 250 bars"),
        ({"task": {"kind": "market", "data": "bars.csv", "features": ["vix"]}}, "'vix'"),
        ({"task": {"kind": "command", "command": ["no-such-program"]}}, "not a program"),
    ],
)
def test_bad_input_exits_2_and_stores_nothing(workspace, change, words):
    frame(100).to_csv(workspace.folder / "short.csv", index=False)
    done = workspace.hpo("run", workspace.write(market_study() | change), status=2)
    assert words in done.stderr
    assert not workspace.home.exists()


@pytest.mark.parametrize(
    "url",
    [
        "postgres://me:hunter2@127.0.0.1:{}/x",
        "postgresql://127.0.0.1:{}/x?password=hunter2",
        "postgresql:/me:hunter2@{}",
        "postgresql://me:a@hunter2@127.0.0.1:{}/x",
    ],
)
def test_an_unusable_database_is_named_without_its_password(workspace, url):
    done = workspace.hpo(
        "--db", url.format(free_port()), "run", workspace.write(toy_study()), status=2
    )
    assert "HPO_DB" in done.stderr
    assert "hunter2" not in done.stderr + done.stdout
    assert not workspace.home.exists()


def test_space_and_data_check(workspace):
    dimensions = {each["name"]: each for each in workspace.json("space")}
    assert len(dimensions) == 39
    assert (
        dimensions["num_atoms"].items()
        >= {"low": 51, "step": 50, "active_when": {"value_head": ["c51"]}}.items()
    )
    assert "low" not in dimensions["value_head"]
    found = workspace.json("data", "check", "bars.csv")
    assert (found["bars"], found["last"], found["columns"]["close"]) == (
        900,
        "2024-12-31T00:00:00Z",
        "Close",
    )


def test_run_resumes_extends_and_refuses_other_changes(on_both):
    path = on_both.write(toy_study(trials=3))
    first = on_both.hpo("run", path)
    assert "trial 2: complete" in first.stderr
    assert "toy: finished" in first.stdout
    assert on_both.json("run", on_both.write(toy_study(trials=5)))["trials"]["running"] == 0
    assert [trial["number"] for trial in on_both.json("trials", "toy")] == [0, 1, 2, 3, 4]
    changed = on_both.hpo("run", on_both.write(toy_study(trials=4, score="last")), status=2).stderr
    assert "budget.trials was 5 and is 4" in changed
    assert "score was not set and is 'last'" in changed


def test_looking_at_a_study(workspace):
    space = {"x": {"low": 0.0, "high": 1.0}, "text": "=SUM(1) [bold]"}
    workspace.run(toy_study(space=space))
    assert "toy" in workspace.hpo("studies").stdout
    assert "=SUM(1) [bold]" in workspace.hpo("show", "toy").stdout
    assert '{"epoch": 3' in workspace.hpo("logs", "toy", 0).stdout
    rows = list(csv.DictReader(io.StringIO(workspace.hpo("trials", "toy", "--csv").stdout)))
    assert (len(rows), rows[0]["text"], float(rows[0]["score"]) < 0) == (4, "'=SUM(1) [bold]", True)
    assert "Did you mean 'toy'" in workspace.hpo("show", "toys", status=2).stderr


@pytest.mark.parametrize(("blow", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_leaves_no_process_and_goes_on_from_there(workspace, blow, status):
    task = {"kind": "command", "command": trainer(pause=0.5)}
    path, local = workspace.write(toy_study(task=task, trials=3)), workspace.local()
    local.submit_file(path)
    run = workspace.start("run", path, "--workers", 1)
    wait_for(lambda: (trials := local.trials("toy").items)[1:] and len(trials[-1].epochs) == 1)
    run.send_signal(blow)
    run.communicate(timeout=20)
    assert run.returncode == status
    wait_for(lambda: not workspace.processes(), 10)

    assert workspace.json("run", path, "--workers", 1)["state"] == "finished"
    _, unbroken = workspace.run(toy_study("other-name", trials=3), workers=1)
    resumed = local.trials("toy").items
    assert [(t.params, t.epochs, t.state) for t in resumed] == [
        (t.params, t.epochs, t.state) for t in unbroken
    ]
    assert sum(trial.attempts for trial in resumed) == 4


def test_a_broken_trainer_fails_the_study_early_and_a_mended_one_goes_on(workspace):
    workspace.configure(trainers={"mine": {"command": ["sh", "train.sh"]}})
    (script := workspace.folder / "train.sh").write_text(" ".join(trainer("raise")))
    path = workspace.write(toy_study(task=named("mine"), trials=30))
    done = workspace.hpo("run", path, status=1)
    assert "seems broken" in done.stdout
    assert "Traceback (most recent call last)" in done.stdout
    assert 5 <= workspace.local().study("toy").trials.total <= 10
    script.write_text(" ".join(trainer()))
    assert workspace.json("run", path)["state"] == "finished"


def test_the_example_trainer_is_tuned_replayed_and_exported(workspace):
    study = workspace.json("run", ROOT / "examples/own_trainer/study.yaml")
    assert study["result"]["validation"]["score"] < 0.05
    assert study["result"]["verdict"] is None
    best = study["best"]["number"]
    (workspace.folder / "again.yaml").write_text(
        workspace.hpo("trials", "line-fit", "--config", best).stdout
    )
    assert workspace.json("train", "again.yaml")["score"] == study["best"]["score"]
    assert "6.json" in workspace.json("export", "line-fit", "-o", "out")["files"]
    assert "The finalists" in workspace.local().report("line-fit")
