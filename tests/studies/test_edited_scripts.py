"""A study holds the scores of one version of its script."""

import pytest

from hpo.client import ConflictError
from hpo.schemas.access import Actor
from hpo.service import lifecycle
from hpo.sweeps.schedules import Local
from tests.support.product import toy_study
from trials.common.errors import InputError
from trials.runners.command.files import command_files

TASK = {"kind": "command", "command": ["sh", "train.sh", "{x}"], "score_pattern": r"score: (\S+)"}


def edit(workspace, score, before=""):
    (workspace.folder / "new.sh").write_text(f"{before}\necho score: {score}\n")
    (workspace.folder / "new.sh").replace(workspace.folder / "train.sh")


def test_an_edited_script_is_refused_by_name_until_the_change_is_accepted(workspace):
    edit(workspace, 100)
    workspace.run(toy_study(task=TASK, trials=2))
    edit(workspace, -1)
    for trials in (2, 3):
        path = workspace.write(toy_study(task=TASK, trials=trials))
        assert "the file train.sh changed" in workspace.hpo("run", path, status=2).stderr
    with pytest.raises(ConflictError, match=r"train\.sh"):
        lifecycle.extend(workspace.context(), "toy", {"trials": 3})
    study = workspace.json("run", path, "--accept-changes")
    assert [trial.score for trial in workspace.local().trials("toy")] == [100, 100, -1]
    assert "Before trial 2, the file train.sh changed" in " ".join(study["warnings"])
    assert workspace.json("run", path)["state"] == "finished"


def test_an_edit_in_the_night_pauses_the_study_before_another_trial_runs(workspace):
    edit(workspace, 1, before="echo 'echo score: 2' > new.sh; mv new.sh train.sh")
    study, trials = workspace.run(toy_study(task=TASK, trials=3), workers=1)
    assert (study.state, [trial.score for trial in trials]) == ("paused", [1])
    assert "the file train.sh changed" in study.message
    workspace.hpo("resume", "toy", "--accept-changes")
    workspace.drive()
    assert [trial.score for trial in workspace.local().trials("toy")] == [1, 2, 2]


def test_settings_that_the_command_itself_rewrites_are_no_edit(workspace):
    (workspace.folder / "own.yaml").write_text("x: 0")
    edit(workspace, 1, before='echo "x: $1" > "$2"')
    task = TASK | {"command": [*TASK["command"], "own.yaml"]}
    for trials in (3, 5):
        study, _ = workspace.run(toy_study(task=task, trials=trials))
        assert (study.state, study.trials.complete) == ("finished", trials)


def test_a_study_without_a_score_takes_up_the_mended_script(workspace):
    edit(workspace, 1, before="exit 1")
    assert workspace.run(toy_study(task=TASK, trials=2))[0].state == "failed"
    edit(workspace, 1)
    workspace.local().submit_file(workspace.write(toy_study(task=TASK, trials=2)))
    edit(workspace, 2)
    workspace.drive()
    assert [trial.score for trial in workspace.local().trials("toy")] == [2, 2]
    assert not workspace.local().study("toy").warnings


FILES = {
    "run.sh": "# python plot.py\npython src/train.py --config=a.yaml > out.yaml",
    "src/train.py": "import json, model\nfrom pkg import used",
    "src/model.py": "",
    "pkg/__init__.py": "",
    "pkg/used.py": "from . import deep",
    "pkg/deep.py": "",
    "pkg/unused.py": "",
    **dict.fromkeys(("plot.py", "a.yaml", "out.yaml", "a.csv", "log.csv", "util.R"), ""),
    "my script.R": 'source("util.R")',
}
PACKAGE = "pkg/__init__.py pkg/used.py pkg/deep.py"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["bash", "run.sh"], f"run.sh a.yaml src/train.py src/model.py {PACKAGE}".split()),
        (["python", "-m", "pkg.used", "x" * 9_999], PACKAGE.split()),
        (["sh", "-c", "cd . && python plot.py --data a.csv --log log.csv"], ["plot.py", "a.csv"]),
        (["Rscript", "my script.R", "log.csv"], ["my script.R", "util.R"]),
        (["sh", "-c", 'cd src && python "$PWD/model.py"'], ["src/model.py"]),
        (
            ["t", "--dropout-config", "{x}.yaml", "--save", "out.yaml", "data=a.csv"],
            ["a.yaml", "a.csv"],
        ),
        (["t", "--train-history", "log.csv", "--train-file", "a.csv"], ["a.csv"]),
        (["sh", "-c", "sed s/a/b/ a.yaml > out.yaml; t --config out.yaml"], ["a.yaml"]),
    ],
)
def test_a_command_is_its_code_and_its_inputs_but_not_its_outputs(tmp_path, command, expected):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert set(command_files(command, tmp_path)) == set(expected)


def test_a_failed_study_is_replaced_only_by_one_that_is_accepted_and_keeps_its_owner(workspace):
    workspace.configure(
        trainers={"own": {"command": TASK["command"], "cwd": str(workspace.folder)}}
    )
    spec = toy_study(task={"kind": "command", "trainer": "own", "score_pattern": r"score: (\S+)"})
    edit(workspace, 1, before="exit 1")
    Local(workspace.context().acting_as(Actor("ann", "write"))).submit_file(workspace.write(spec))
    workspace.drive()
    edit(workspace, 1)
    with pytest.raises(InputError, match="nosuch"):
        workspace.local().submit_file(workspace.write(spec | {"warm_start": "nosuch"}))
    assert workspace.local().study("toy").trials.failed == 4
    study, _ = workspace.run(spec)
    assert (study.owner, study.trials.failed, study.best.score) == ("ann", 0, 1)
    assert len(list(workspace.home.glob("studies/*"))) == 1


def test_an_edit_starts_a_sweeps_next_run(workspace):
    study = {key: value for key, value in toy_study(task=TASK, trials=1).items() if key != "name"}
    local, path, runs = workspace.local(), workspace.write({"name": "s", "study": study}), []
    for score in (1, 1, 2):
        edit(workspace, score)
        local.submit_sweep_file(path)
        workspace.drive()
        runs.append((local.sweep("s").run, local.sweep("s").studies[0].best.score))
    assert runs == [(1, 1), (1, 1), (2, 2)]
