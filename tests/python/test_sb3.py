"""The callback for Stable-Baselines3."""

import json
import runpy
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import hpo
from hpo.sb3 import ScriptTrial, TrialCallback
from tests.support.environments import EXAMPLES
from tests.support.habits import Doors

SMALL = {"seed": 0}
REPLAYING = {"buffer_size": 500, "learning_starts": 10, "batch_size": 8, **SMALL}
MODELS = {
    "sac": lambda: SAC("MlpPolicy", "Pendulum-v1", **REPLAYING),
    "dqn": lambda: DQN("MlpPolicy", "CartPole-v1", **REPLAYING),
    "ppo": lambda: PPO(
        "MlpPolicy", VecNormalize(make_vec_env("CartPole-v1")), n_steps=16, batch_size=8, **SMALL
    ),
}


class KilledError(Exception):
    pass


def learn(name, folder, last_epoch=0, killed_at=None):
    model, reports = MODELS[name](), []

    def end_epoch(figures):
        if figures["epoch"] == killed_at:
            raise KilledError
        reports.append(figures)

    trial = SimpleNamespace(
        epochs=4, seed=0, last_epoch=last_epoch, checkpoint_dir=folder, end_epoch=end_epoch
    )
    callback = TrialCallback(trial, model.env.get_attr("spec")[0].id, episodes=1)
    try:
        model.learn(64, callback=callback)
    except KilledError:
        assert killed_at
    return model, reports


@pytest.mark.parametrize("name", MODELS)
def test_a_model_resumes_with_all_that_it_had(name, tmp_path):
    before, first = learn(name, tmp_path, killed_at=3)
    resumed = MODELS[name]()
    trial = SimpleNamespace(epochs=4, seed=0, last_epoch=3, checkpoint_dir=tmp_path)
    _, callback = resumed._setup_learn(64, TrialCallback(trial, before.env))
    callback.on_training_start({"total_timesteps": 64}, {})
    assert (resumed.num_timesteps, resumed._n_updates) == (48, before._n_updates)
    torch.testing.assert_close(resumed.policy.state_dict(), before.policy.state_dict())
    if name == "ppo":
        assert np.allclose(resumed.env.obs_rms.mean, before.env.obs_rms.mean, atol=0.05)
        assert resumed.env.obs_rms.count > 48
    else:
        assert np.array_equal(resumed.replay_buffer.actions, before.replay_buffer.actions)
    if name == "sac":
        assert resumed.log_ent_coef == before.log_ent_coef != 0
    _, second = learn(name, tmp_path, last_epoch=2)  # The third report never arrived.
    assert [(each["epoch"], each["steps"]) for each in first + second] == [
        (epoch, 16 * epoch) for epoch in (1, 2, 3, 4)
    ]
    assert {path.name for path in tmp_path.iterdir()} - {"vecnormalize.pkl"} == {"model.zip"}


def test_in_a_script_it_prints_the_reports(tmp_path, monkeypatch, capsys):
    brief = {"params": {}, "number": 0, "seed": 0, "epochs": 2, "last_epoch": 0}
    brief |= {"source": 0, "score": "tail"}
    (tmp_path / "trial.json").write_text(json.dumps(brief | {"checkpoint_dir": str(tmp_path)}))
    monkeypatch.setenv("HPO_TRIAL", str(tmp_path / "trial.json"))
    MODELS["dqn"]().learn(32, callback=TrialCallback(ScriptTrial(), "CartPole-v1", episodes=1))
    assert [json.loads(line)["epoch"] for line in capsys.readouterr().out.splitlines()] == [1, 2]


def test_the_example_tunes_sac_and_its_winner_loads(here, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["sac_pendulum", "2", "110"])
    example = runpy.run_path(str(EXAMPLES / "sac_pendulum.py"))
    keys = {"n_trials": 2, "workers": 1, "finalists": {"count": 0}, "training": {"epochs": 2}}
    study = hpo.tune(example["train"], example["SPACE"], **keys)
    model = SAC.load(study.export("winner") / "model.zip")
    assert model.policy.net_arch == study.best.params["net_arch"]
    assert "train/critic_loss" in study.trials_dataframe()


def brief(folder, reports, **more):
    given = {"epochs": 2, "seed": 0, "last_epoch": 0, "checkpoint_dir": folder}
    return SimpleNamespace(**given, end_epoch=reports.append, **more)


@pytest.mark.parametrize(("rule", "steps"), [("tail", 32), ("last", 32), ("best", 16)])
def test_the_model_that_is_kept_follows_the_studys_score(tmp_path, rule, steps):
    model = MODELS["dqn"]()
    fading = gymnasium.wrappers.TransformReward(
        gymnasium.make("CartPole-v1"), lambda _: float(model.num_timesteps <= 16)
    )
    model.learn(
        32, callback=TrialCallback(brief(tmp_path, [], score_rule=rule), fading, episodes=1)
    )
    assert DQN.load(tmp_path / "model.zip").num_timesteps == steps


def test_a_masked_model_is_scored_with_its_masks_and_its_rollouts_are_metrics(tmp_path):
    def doors():  # A door that is locked raises.
        return gymnasium.wrappers.TransformAction(Doors("method"), lambda a: a + 1, Discrete(5))

    model, reports = MaskablePPO("MlpPolicy", doors(), n_steps=16, batch_size=8, seed=0), []
    model.learn(32, callback=TrialCallback(brief(tmp_path, reports), doors()))
    assert [each["rollout/ep_len_mean"] for each in reports] == [8, 8]
    assert all(each["score"] > 0 < each["rollout/ep_rew_mean"] for each in reports)
