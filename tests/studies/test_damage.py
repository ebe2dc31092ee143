"""Missing and damaged files cost time, and never a result or a configuration's good name."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

import hpo
from hpo.schemas.errors import ConflictError
from hpo.service import datasets
from hpo.storage import queries
from tests.studies.test_gym_studies import gym_study
from tests.support.faults import flip_a_bit, truncate
from tests.support.product import TINY_MARKET, market_study, toy_study, trainer

CAREFUL = {"kind": "command", "command": trainer("careful", 0.05)}
STUDIES = {
    "built-in": market_study("own", budget={"trials": 2}),
    "command": toy_study("own", CAREFUL, 2, finalists={"count": 2, "seeds": 2}),
}


def weights_of(local, name="own"):
    local.write_policy(name, packed := io.BytesIO())
    with zipfile.ZipFile(packed) as archive:
        return {each: archive.read(each) for each in archive.namelist() if each != "policy.json"}


def saved_files(workspace):
    return sorted(workspace.home.glob("studies/*/*/checkpoints*/*"))


@pytest.mark.parametrize("kind", STUDIES)
def test_a_backup_made_during_the_finalists_gives_the_same_result(on_postgres, postgres, kind):
    local = on_postgres.local()
    local.submit_file(on_postgres.write(STUDIES[kind]))

    def reruns_ended():
        with local.context.database.reading() as connection:
            reruns = queries.every_run(connection, local.stored("own"), "finalist")
            return sum(run.state == "complete" for run in reruns)

    on_postgres.drive(lambda: reruns_ended() >= 3, workers=1)
    backup = postgres.copy_of(on_postgres.db)
    on_postgres.drive(workers=1)
    result, weights = local.study("own").result, weights_of(local)
    for folder in on_postgres.home.glob("studies/*/finalist-[012]/checkpoints"):
        shutil.rmtree(folder)  # The copy of the home may have missed the policy too.

    on_postgres.db = backup
    restored = on_postgres.local()
    assert restored.study("own").stage == "finalists"
    on_postgres.drive(workers=1)
    assert (restored.study("own").result, restored.study("own").warnings) == (result, [])
    assert weights_of(restored) == weights


@pytest.mark.parametrize(
    ("kind", "damage"), [("built-in", truncate), ("built-in", flip_a_bit), ("command", truncate)]
)
def test_damaged_checkpoints_and_policies_are_trained_again(on_postgres, kind, damage):
    spec = STUDIES[kind] | {"budget": {"trials": 1}, "finalists": {"count": 0}}
    longer = {**TINY_MARKET["training"], "steps": 9_600} if kind == "built-in" else {}
    spec["training"] = longer | {"epochs": 6}
    if kind == "command":  # Or it may end while a busy machine keeps the controller waiting.
        spec["task"] = CAREFUL | {"command": trainer("careful", 0.35)}
    local = on_postgres.local()
    local.submit_file(on_postgres.write(spec))
    on_postgres.drive(lambda: sum(len(t.epochs) for t in local.trials("own").items) > 1, workers=1)
    assert local.trial("own", 0).state == "running"
    for path in saved_files(on_postgres):
        damage(path)
    _, (unbroken,) = on_postgres.run(spec | {"name": "unbroken"}, workers=1)
    trial, weights = local.trial("own", 0), weights_of(local, "unbroken")
    assert (trial.state, trial.epochs, weights_of(local)) == ("complete", unbroken.epochs, weights)

    finished = local.study("own")
    for path in saved_files(on_postgres):
        damage(path)
    assert "hpo resume own" in on_postgres.hpo("export", "own", "-o", "policy", status=2).stderr
    assert local.resume("own").state == "queued"
    on_postgres.drive(workers=1)
    assert (weights_of(local), local.trial("own", 0)) == (weights, trial)
    assert local.study("own") == finished.model_copy(update={"last_event": finished.last_event + 3})
    with pytest.raises(ConflictError, match="is finished"):
        local.resume("own")


def test_a_checkpoint_that_is_damaged_just_before_the_test_is_trained_again(on_postgres):
    local = on_postgres.local()
    local.submit_file(on_postgres.write(STUDIES["built-in"]))
    on_postgres.drive(lambda: local.study("own").stage == "test", workers=1)
    for path in saved_files(on_postgres):
        truncate(path)
    on_postgres.drive(workers=1)
    assert local.study("own").result.test and weights_of(local)


def test_a_trial_that_can_neither_resume_nor_get_further_ends(on_postgres):
    task = {"kind": "command", "command": trainer("doomed")}
    _, (trial,) = on_postgres.run(toy_study(task=task, trials=1))
    assert (trial.reason, trial.attempts) == ("crashed", 8)


def test_damaged_bars_pause_a_study_until_its_file_is_run_again(on_postgres):
    local, spec = on_postgres.local(), market_study(finalists={"count": 0})
    local.submit_file(on_postgres.write(spec))

    def damage_once_begun():
        if local.study("tiny").trials.ended and not damaged:
            damaged.extend(on_postgres.home.glob("studies/*/search-bars.safetensors"))
            truncate(*damaged)
        return local.study("tiny").state not in ("queued", "running")

    damaged = []
    on_postgres.drive(damage_once_begun, workers=1)
    assert "is damaged. Run its study file again" in local.study("tiny").message
    local.submit_file(on_postgres.write(spec))
    local.resume("tiny")
    study, _ = on_postgres.run(spec, workers=1)
    assert (study.state, study.trials.failed) == ("finished", 0)


def test_a_truncated_dataset_is_refused_until_it_is_uploaded_again(on_postgres):
    context = on_postgres.context()

    def upload():
        with datasets.receiving(context) as path:
            datasets.put(context, "mine", shutil.copy(on_postgres.folder / "bars.csv", path))

    upload()
    truncate(datasets.source(context, "mine"))
    with pytest.raises(ConflictError, match="Upload it again"):
        datasets.source(context, "mine")
    upload()
    assert (
        datasets.source(context, "mine").read_text()
        == (on_postgres.folder / "bars.csv").read_text()
    )


def test_an_export_notices_an_edit_survives_a_kill_and_loads_without_fcntl(on_postgres):
    on_postgres.run(market_study(budget={"trials": 1}, finalists={"count": 0}), workers=1)
    (folder := on_postgres.folder / "policy").mkdir()
    killed_midway = """
import os, pathlib, sys
from hpo.cli.app import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), 9))
main()"""
    command = [sys.executable, "-c", killed_midway, "export", "tiny", "-o", folder]
    assert subprocess.run(command, env=on_postgres.environment()).returncode == -9
    assert len(list(folder.iterdir())) == 2
    on_postgres.hpo("export", "tiny", "-o", folder)
    assert sorted(path.name for path in folder.iterdir()) == ["policy.json", "weights.safetensors"]

    elsewhere = """
import os, sys, torch
sys.modules["fcntl"] = None
del os.waitid
import hpo
print(len(hpo.load_policy(sys.argv[1]).predict(sys.argv[2]).returns))"""
    command = [sys.executable, "-c", elsewhere, folder, on_postgres.folder / "bars.csv"]
    assert int(subprocess.run(command, check=True, capture_output=True).stdout) > 100

    fields = json.loads((folder / "policy.json").read_text())
    (folder / "policy.json").write_text(json.dumps(fields, sort_keys=True))
    assert hpo.load_policy(folder).result is None
    fields["market"]["fee_bps"] += 1
    (folder / "policy.json").write_text(json.dumps(fields))
    with pytest.raises(hpo.InputError, match="no longer match its checksum"):
        hpo.load_policy(folder)


_ENVIRONMENT = """
from pathlib import Path
import gymnasium, numpy as np

class Pays(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}
    def step(self, action):
        from helpers.wages import WAGE
        bonus = float(Path(__file__).with_name("bonus.txt").read_text())
        return self.reset()[0], WAGE + bonus, True, False, {}
"""
_REGISTRATION = "import gymnasium; gymnasium.register('Pays-v0', entry_point='pays:Pays')"


def test_a_study_keeps_the_code_that_its_environment_had_at_submission(on_postgres):
    local, folder = on_postgres.local(), on_postgres.folder
    (folder / "helpers").mkdir()
    (folder / "listing.py").write_text(_REGISTRATION)
    (folder / "bonus.txt").write_text("0.5")
    for wage in (1, 2):
        (folder / "pays.py").write_text(_ENVIRONMENT)
        (folder / "helpers/wages.py").write_text(f"WAGE = {wage}")
        spec = gym_study("listing:Pays-v0", name=f"wage-{wage}", finalists={"count": 0})
        local.submit_file(on_postgres.write(spec | {"budget": {"trials": 1}}))
    with pytest.raises(ConflictError, match=r"code of task\.env has changed"):
        local.submit_file(folder / "wage-1.json")
    (folder / "pays.py").write_text("raise SystemExit")
    shutil.rmtree(folder / "helpers")
    on_postgres.drive(workers=1)
    assert [local.trial(f"wage-{wage}", 0).epochs[0].score for wage in (1, 2)] == [1.5, 2.5]


def test_a_read_only_home_pauses_the_study_and_blames_no_trial(on_postgres):
    local = on_postgres.local()
    task = {"kind": "command", "command": trainer("locks-the-home")}
    local.submit_file(path := on_postgres.write(toy_study(task=task)))
    without_roots_rights = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    command = [*without_roots_rights, sys.executable, "-m", "hpo", "run", path, "--workers", "1"]
    subprocess.run(command, env=on_postgres.environment(), capture_output=True)
    study = local.study("toy")
    assert (study.state, study.trials.failed, study.trials.running) == ("paused", 0, 1)
    assert "cannot be written to (Permission denied)" in study.message
    subprocess.run(["chmod", "-R", "u+w", on_postgres.home], check=True)
    local.resume("toy")
    on_postgres.drive()
    assert (local.study("toy").state, local.study("toy").trials.failed) == ("finished", 0)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_the_largest_scores_do_not_fail_a_study(on_postgres, direction):
    task = {"kind": "command", "command": trainer("huge"), "direction": direction}
    space = {"x": {"low": 0.0, "high": 1.0, "default": 0.2}}
    spec = toy_study(task=task, trials=14, space=space, finalists={"count": 2, "seeds": 2})
    study, trials = on_postgres.run(spec | {"score": "last"})
    assert {1e308, -1e308} <= {trial.score for trial in trials}
    assert abs(study.result.validation.score) == 1e308 and study.result.tuning_gain
    assert on_postgres.json("show", "toy")["state"] == "finished"
    assert "Learning curves" in on_postgres.local().report("toy")
