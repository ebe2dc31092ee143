"""Environments as people write them, from the study file to the exported policy."""

import json
import shutil
import statistics

import gymnasium
import numpy as np
import onnxruntime
import pytest

import hpo
from hpo.service.planning import draft_study
from tests.support.environments import HABITS
from trials.gym.final_test import FIRST_TEST_SEED
from trials.gym.making import load_module

STACK = {"FrameStackObservation": {"stack_size": 2}}


@pytest.fixture(scope="module")
def workspace(module_workspace):
    shutil.copy(HABITS, module_workspace.folder)
    load_module(HABITS)
    return module_workspace


def own_study(env, agent="ppo", name=None, **task):
    return {
        "name": name or env.lower(),
        "agent": agent,
        "task": {"kind": "gym", "env": f"habits:{env}-v0", "eval_episodes": 2, **task},
        "budget": {"trials": 1},
        "training": {"steps": 600, "epochs": 2, "width": 16},
        "finalists": {"count": 1, "seeds": 1},
    }


def graph_inputs(session, seen, info):
    given = {"observation": seen, "action_mask": info.get("action_mask")}
    given |= {f"observation.{k}": v for k, v in seen.items()} if isinstance(seen, dict) else {}
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    return {
        each.name: np.array(given[each.name], types[each.type]).reshape(1, *each.shape[1:])
        for each in session.get_inputs()
    }


@pytest.mark.parametrize(
    ("env", "agent", "task"),
    [
        ("Doors", "rainbow", {}),
        ("Aim", "ppo", {"wrappers": ["TimeAwareObservation"]}),
        ("Dials", "impala", {}),
        ("Lamp", "rainbow", {"kwargs": {"beside": True}, "wrappers": [STACK]}),
    ],
)
def test_an_exported_policy_acts_as_it_did_in_its_test(workspace, env, agent, task):
    study, _ = workspace.run(own_study(env, agent, **task), workers=1)
    workspace.hpo("export", study.name, "-o", folder := workspace.folder / env)
    (policy := hpo.load_policy(folder)).write_onnx(folder / "policy.onnx")
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    played, returns = policy.wrap(gymnasium.make(f"{env}-v0", **task.get("kwargs", {}))), []
    for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + 10):
        (seen, info), ends = played.reset(seed=seed), [False]
        returns.append(0)
        while not any(ends):
            action = policy.act(seen, info)
            (graphed,) = session.run(["action"], graph_inputs(session, seen, info))
            np.testing.assert_allclose(graphed[0], action, atol=1e-4)
            seen, reward, *ends, info = played.step(action)
            returns[-1] += reward
    assert study.result.test.score == pytest.approx(statistics.fmean(returns), abs=1e-5)
    assert json.loads((folder / "policy.json").read_text())["format_version"] == 4
    if env == "Doors":
        with pytest.raises(hpo.InputError, match=r"policy.act\(observation, info\)"):
            policy.act(seen)


def test_episodes_that_we_cut_are_named_at_the_launch_and_in_the_result(workspace):
    spec = own_study("Marathon", eval_episodes=1, kwargs={"length": 10**9})
    done = workspace.hpo("run", workspace.write(spec), "--workers", 1)
    said = " ".join((done.stdout + done.stderr).split())
    assert "In random play, episodes had not ended after 1,000 steps" in said
    assert "5 of the test's 5 episodes had not ended" in said and "task.max_episode_steps" in said


def test_a_trial_runs_in_its_studys_folder_and_its_error_has_the_line(workspace):
    (own := workspace.folder / "own").mkdir()
    shutil.copy(HABITS, own)
    (own / "wage.txt").write_text("2")
    study, _ = workspace.run(own_study("Reader", cwd="own"), workers=1)
    assert study.result.test.score == 16
    spec = own_study("Brittle", kwargs={"after": 2_100})
    spec["training"] |= {"steps": 4_000, "envs": 1}
    _, (trial, *_) = workspace.run(spec, workers=1)
    assert "ZeroDivisionError" in trial.detail and "habits.py, line" in trial.detail


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import gym", r"old `gym` package, at old.py, line 1. Write `import gymnasium as gym`"),
        ("from habits import *\nCue.step = lambda *_: (0, 1, False)", "its `step` returned"),
        ("from habits import *\nCue.pay = lambda *_: [1, 2]", r"a reward of \[1, 2\]"),
        ("from habits import *\nCue.pay = lambda *_: {}['fee']", "'fee', at old.py, line 2. Try"),
    ],
)
def test_an_environment_that_cannot_work_is_refused_with_its_fix(workspace, source, words):
    (workspace.folder / "old.py").write_text(source)
    spec = own_study("Cue") | {"task": {"kind": "gym", "env": "old:Cue-v0"}}
    with pytest.raises(hpo.InputError, match=words):
        draft_study(spec, workspace.context(), workspace.folder)


def test_with_one_environment_one_copy_is_open_and_the_headline_is_the_seeds_mean(workspace):
    spec = own_study("Exclusive") | {"finalists": {"count": 1, "seeds": 2}}
    spec["training"] |= {"envs": 1, "steps": 300}
    study, _ = workspace.run(spec, workers=1)
    test = study.result.test
    assert test.mean_low < test.mean == pytest.approx(statistics.fmean(test.seeds))
    shown = " ".join(workspace.hpo("show", study.name).stdout.split())
    assert f"wins, with {test.mean:.4g} ({test.mean_low:.4g} to {test.mean_high:.4g})" in shown
    assert f"Its own mean return was {test.score:.4g}" in shown
