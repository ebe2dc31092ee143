"""Suites, and what is done with a winner: its settings, retraining, curves and recordings."""

import csv
import json
import shutil
import statistics

import gymnasium
import imageio.v3 as imageio
import numpy as np
import pytest
import yaml
from safetensors.torch import load
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hpo
from hpo.sweeps.drafting import draft_sweep
from tests.support.environments import HABITS, assert_same_bits
from tests.support.faults import truncate
from tests.support.product import market_study, toy_study, trainer, wait_for
from trials.gym.final_test import FIRST_TEST_SEED

DOORS = {"env": "habits:Doors-v0", "references": [4, 8], "steps": 256}


def suite(name="suite", envs=("CartPole-v1", DOORS), **keys):
    return {
        "name": name,
        "task": {"kind": "gym", "env": list(envs), "eval_episodes": 2},
        "agent": "ppo",
        "budget": {"trials": 2},
        "training": {"steps": 512, "epochs": 2, "width": 16},
        "finalists": {"count": 1, "seeds": 2},
        **keys,
    }


def rows(text):
    return list(csv.DictReader(text.splitlines()))


@pytest.fixture(scope="module")
def tuned(module_workspace):
    shutil.copy(HABITS, module_workspace.folder)
    module_workspace.run(suite(), workers=1)
    module_workspace.hpo("export", "suite", "-o", "policy")
    return module_workspace


def test_a_suite_joins_normalised_scores_and_exports_a_policy_for_each_environment(tuned):
    result, trial = tuned.local().study("suite").result, tuned.local().trial("suite", 0)
    assert trial.score == pytest.approx(statistics.fmean(run.score for run in trial.runs))
    assert trial.runs[0].score == (trial.metrics["habits:Doors-v0"] - 4) / 4
    pole, doors = result.test.environments
    (random_play, solved), seeds = pole.references, np.array(pole.seeds)
    assert (pole.env, solved) == ("CartPole-v1", 475) and 18 < random_play < 26
    joined = ((seeds - random_play) / (475 - random_play) + (np.array(doors.seeds) - 4) / 4) / 2
    assert result.test.seeds == pytest.approx(joined) and result.iqm.low is not None
    assert result.test.mean_low < result.test.mean == pytest.approx(joined.mean())
    policy, env = (
        hpo.load_policy(tuned.folder / "policy/CartPole-v1"),
        gymnasium.make("CartPole-v1"),
    )
    steps = 0
    for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + 10):
        (seen, _), ends = env.reset(seed=seed), [False]
        while not any(ends):
            (seen, _, *ends, _), steps = env.step(policy.act(seen)), steps + 1
    assert steps / 10 == pytest.approx(pole.score)
    with pytest.raises(hpo.InputError, match=r"a policy for each of .*Doors-v0"):
        hpo.load_policy(tuned.folder / "policy")


def test_the_winners_params_train_it_again_score_for_score(tuned):
    result = tuned.local().study("suite").result
    winner, printed = tuned.local().trial("suite", result.trial), tuned.hpo("params", "suite")
    assert tuned.json("params", "suite") == result.params and str(winner.seed) in printed.stderr
    pasted = {"space": yaml.safe_load(printed.stdout), "search": {"seed": winner.seed}}
    spec = suite("pasted", budget={}, finalists={"count": 0}, **pasted)
    _, (again,) = tuned.run(spec, workers=1)
    assert (again.runs, again.epochs) == (winner.runs, winner.epochs)
    (tuned.folder / "replay.yaml").write_text(
        tuned.hpo("trials", "suite", "--config", winner.number).stdout
    )
    assert tuned.json("train", "replay.yaml")["score"] == winner.score
    listed = tuned.hpo("trials", "suite").stdout.split()
    assert "CartPole-v1" in listed and "value_ratio" not in listed


def test_a_retraining_that_is_killed_ends_with_the_same_scores(tuned):
    asked, local = ("--steps", "2x", "--seeds", 3, "--defaults"), tuned.local()
    whole = tuned.json("retrain", "suite", "--name", "whole", *asked, "--workers", 1)["result"]
    process = tuned.start("retrain", "suite", "--name", "killed", *asked, "--workers", 1)
    wait_for(lambda: len(local.studies().items) and local.studies().items[0].name == "killed")
    wait_for(lambda: len(rows(local.curves("killed"))) > 2)
    process.kill()
    process.communicate()
    assert local.study("killed").state != "finished"
    assert tuned.json("retrain", "suite", "--name", "killed", *asked)["result"] == whole
    assert local.curves("killed") == local.curves("whole")

    curves, earlier = rows(tuned.hpo("curves", "whole").stdout), rows(local.curves("suite"))
    steps = {(each["env"], int(each["step"])) for each in curves}
    assert steps == {
        ("CartPole-v1", 512),
        ("CartPole-v1", 1_024),
        (DOORS["env"], 256),
        (DOORS["env"], 512),
    }
    seeds = {each["seed"] for each in curves}
    assert len(seeds) == 3 and seeds.isdisjoint(each["seed"] for each in earlier)
    assert whole["params"] == local.params("suite") and whole["tuning_gain"]

    # Each seed's policy is kept, and is trained again if it is lost.
    files = tuned.json("export", "whole", "-o", "seeds")["files"]
    assert {f"seeds/{seed}/Doors-v0/policy.json" for seed in seeds} < {*files}
    *_, lost = sorted((tuned.home / "studies" / local.stored("whole").uid).glob("part-*/check*/*"))
    kept = load(lost.read_bytes())
    truncate(lost)
    local.resume("whole")
    tuned.drive(workers=1)
    assert_same_bits(load(lost.read_bytes()), kept)

    tuned.hpo("tensorboard", "whole", "-o", "board")
    board = EventAccumulator(str(tuned.folder / f"board/finalist-0000/seed-{min(seeds)}")).Reload()
    assert [each.step for each in board.Scalars("fresh seeds/CartPole-v1")] == [512, 1_024]
    study = hpo.load_study("whole", home=tuned.home)
    assert len(study.curves()) == 12 and study.charts()["seeds"].data[1].x == (512, 1_024)


def test_a_suite_that_is_killed_ends_with_the_same_scores(tuned):
    local, process = tuned.local(), tuned.start("run", tuned.write(suite("cut")), "--workers", 1)
    wait_for(lambda: local.studies().items[0].name == "cut" and local.study("cut").trials.total > 1)
    process.kill()
    process.communicate()
    study, trials = tuned.run(suite("cut"), workers=1)
    assert [each.runs for each in trials] == [each.runs for each in local.trials("suite").items]
    assert study.result == local.study("suite").result
    assert len(list((tuned.home / "studies" / local.stored("cut").uid).glob("*/checkpoints"))) <= 4


def test_an_environment_that_crashes_is_named_and_fails_only_its_own_trial(tuned):
    fuse = tuned.folder / "fuse"
    brittle = {"env": "habits:Fused-v0", "references": [4, 8], "kwargs": {"fuse": str(fuse)}}
    spec = suite("brittle", [DOORS, brittle], agent="impala", finalists={"count": 0})
    tuned.local().submit_file(tuned.write(spec))
    fuse.touch()
    study, (first, second) = tuned.run(spec, workers=1)
    assert (study.state, first.reason, second.state) == ("finished", "crashed", "complete")
    assert first.detail.startswith("in habits:Fused-v0, RuntimeError: the fuse blew")
    assert "the fuse blew" in tuned.local().log("brittle", 0)


@pytest.mark.parametrize(
    ("envs", "keys", "said"),
    [
        (["CartPole-v1", "MountainCarContinuous-v0"], {"agent": "rainbow"}, "'MountainCarCon"),
        (["CartPole-v1", "Pendulum-v1"], {}, "'Pendulum-v1', but it has no reward_threshold"),
        (["CartPole-v1", "CartPole-v1"], {}, "task.env.1 is 'CartPole-v1', like an earlier"),
        ([{"env": "CartPole-v1", "stepz": 9}], {}, "task.env.0.stepz is not a known key"),
        ([{"env": "CartPole-v1", "steps": 9}], {}, "task.env.0.steps is 9, too few"),
        ([{"env": "CartPole-v1", "references": [5, 1]}], {}, "task.env.0.references is [5, 1]"),
        ([], {}, "task.env is []"),
        (["CartPole-v1"], {"constraints": {"loss": {"high": 1}}}, "joined score alone"),
    ],
)
def test_a_bad_suite_is_refused_by_name_before_anything_is_stored(workspace, envs, keys, said):
    assert said in workspace.hpo("run", workspace.write(suite(envs=envs, **keys)), status=2).stderr
    assert not workspace.local().studies().items


def test_in_a_sweeps_matrix_a_list_means_one_study_each(workspace):
    matrix = {"task.env": ["CartPole-v1", ["CartPole-v1", "Acrobot-v1"]]}
    written = {"name": "both", "study": {"task": {"kind": "gym"}}, "matrix": matrix}
    cells = draft_sweep(written, workspace.context(), workspace.folder).cells
    assert [each.draft.plan.suite for each in cells] == [[], ["CartPole-v1", "Acrobot-v1"]]


def test_a_policy_is_recorded_or_says_why_not(tuned):
    pole = "policy/CartPole-v1"
    (score,) = tuned.json("play", pole, "-o", "play.gif")["returns"]
    assert len(imageio.imread(tuned.folder / "play.gif")) == pytest.approx(score / 2, abs=2)
    assert tuned.json("play", pole, "-o", "play.mp4")["returns"] == [score]
    assert (tuned.folder / "play.mp4").read_bytes()[4:8] == b"ftyp"
    assert ".gif or .mp4" in tuned.hpo("play", pole, "-o", "play.avi", status=2).stderr
    refused = tuned.hpo("play", "policy/Doors-v0", "-o", "doors.gif", status=2).stderr
    assert "render_mode='rgb_array'" in refused and not (tuned.folder / "doors.gif").exists()


def test_a_policy_takes_a_batch_as_a_list_or_from_a_vector_environment(tuned):
    pole, doors = (
        hpo.load_policy(tuned.folder / "policy" / n) for n in ("CartPole-v1", "Doors-v0")
    )
    seen = np.random.default_rng(0).normal(size=(40, 4))
    alone = [pole.act(each) for each in seen]
    assert pole.act(seen).tolist() == pole.act(list(seen)).tolist() == alone and {*alone} == {0, 1}
    assert pole.act(seen[:1]).shape == (1,) and pole.act(seen[0].tolist()) == alone[0]
    masks = np.eye(5, dtype=np.int8)
    for given in (masks, {"action_mask": masks}, [{"action_mask": each} for each in masks]):
        assert doors.act(seen[:5, :2], given).tolist() == [1, 2, 3, 4, 5]
    for bad in ((seen[:5, :2],), (seen[:5, :3], masks), (seen[:4, :2], masks)):
        with pytest.raises(hpo.InputError):
            doors.act(*bad)


def careful(name="toy", **keys):
    task = {"kind": "command", "command": trainer("careful")}
    return toy_study(
        name, task, **{"space": {"x": {"low": 0.0, "high": 1.0, "default": 0.9}}} | keys
    )


def test_a_script_gets_several_seeds_and_is_retrained_beside_its_defaults(on_both):
    study, trials = on_both.run(careful(trials=3, training={"epochs": 3, "seeds": 3}))
    for trial in trials:
        assert len({run.seed for run in trial.runs}) == 3 and len(trial.epochs) == 3
        assert trial.score == statistics.mean(run.score for run in trial.runs)
    assert len(list(on_both.home.glob("studies/*/*/checkpoints"))) == 1
    again = on_both.json("retrain", "toy", "--name", "again", "--seeds", 4, "--defaults")
    result = again["result"]
    assert result["params"] == study.best.params and again["trials"]["complete"] == 2
    assert result["tuning_gain"]["low"] > 0 and result["improvement"]["score"] == 1
    assert result["iqm"]["score"] == pytest.approx(
        sum(sorted(result["validation"]["seeds"])[1:3]) / 2
    )
    assert len(list(on_both.home.glob("studies/*/*/checkpoints"))) <= 1 + 4 + 1
    on_both.hpo("export", "again", "-o", "models")
    saved = on_both.folder.glob("models/seeds/*/model.txt")
    assert [each.read_text().split()[0] == each.parent.name for each in saved] == [True] * 4


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--name", "toy"], "which is the study itself"),
        (["--name", "a b"], "name is 'a b'"),
        (["--name", "new", "--steps", "many"], "steps is 'many'. Write a whole number"),
        (["--name", "new", "--steps", "0x"], "steps is '0x'"),
        (["--name", "new", "--steps", "500"], "told only its epochs"),
        (["--name", "new", "--seeds", "0"], "seeds is 0"),
        (["--name", "new", "--defaults"], "has none"),
    ],
)
def test_a_bad_retraining_is_refused(tuned, arguments, said):
    tuned.run(toy_study(trials=1), workers=1)
    assert said in tuned.hpo("retrain", "toy", *arguments, status=2).stderr
    assert "new" not in [each.name for each in tuned.local().studies().items]


def test_an_edited_script_is_not_retrained_and_an_empty_export_says_why(workspace):
    (script := workspace.folder / "train.py").write_text('print(\'{"epoch": 1, "score": 1}\')')
    workspace.run(
        toy_study(task={"kind": "command", "command": [trainer()[0], "train.py"]}, trials=1)
    )
    assert "saved no file" in workspace.hpo("export", "toy", "-o", "out", status=2).stderr
    script.write_text("raise SystemExit(3)")
    asked = ("retrain", "toy", "--name", "new", "--seeds", 2)
    assert "train.py changed" in workspace.hpo(*asked, status=2).stderr
    assert "No seed gave a score" in workspace.json(*asked, "--accept-changes", status=1)["error"]
    script.write_text('print(\'{"epoch": 1, "score": 2}\')')
    assert workspace.json(*asked, "--accept-changes")["result"]["validation"]["seeds"] == [2, 2]


def test_a_script_that_is_edited_midway_pauses_its_retraining(workspace):
    shutil.copy(trainer()[2], script := workspace.folder / "train.py")
    task = {"kind": "command", "command": [trainer()[0], "train.py", "careful", "0"]}
    workspace.run(toy_study(task=task, trials=1), workers=1)
    (local := workspace.local()).retrain("toy", "again", seeds=30)
    workspace.drive(lambda: len(rows(local.curves("again"))) > 3, workers=1)
    script.write_text(script.read_text().replace("- 1 / epoch", "+ 100"))
    workspace.drive(workers=1)
    assert (study := local.study("again")).state == "paused" and "train.py changed" in study.message


def test_retraining_on_a_market_is_another_look_at_the_test(workspace):
    first, _ = workspace.run(
        market_study(budget={"trials": 1}, finalists={"count": 1, "seeds": 1}), 1
    )
    (workspace.folder / "bars.csv").unlink()
    again = workspace.json("retrain", "tiny", "--name", "again", "--seeds", 2, "--workers", 1)
    assert (again["result"]["earlier_tests"], len(again["result"]["test"]["seeds"])) == (1, 2)
    assert again["result"]["tries"] == first.result.tries
    assert json.loads(workspace.hpo("curves", "again", "--json").stdout)[0]["step"] == 320
