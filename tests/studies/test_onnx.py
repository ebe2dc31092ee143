"""onnxruntime takes the actions that the exported policy does."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import hpo
from tests.support.product import market_study, toy_study
from trials.gym.observation_spaces import pieces
from trials.gym.observations import States
from trials.gym.policy import example_inputs, traced_inputs


def exported(workspace, spec, by_command=False):
    workspace.run(spec | {"budget": {"trials": 1}, "finalists": {"count": 0}}, workers=1)
    workspace.hpo("export", spec["name"], "-o", "policy", *["--onnx"] * by_command)
    folder = workspace.folder / "policy"
    if not by_command:  # Each command would load the exporter anew, for seconds.
        hpo.load_policy(folder).write_onnx(folder / "policy.onnx")
    assert b"site-packages" not in (folder / "policy.onnx").read_bytes()
    return hpo.load_policy(folder), onnxruntime.InferenceSession(folder / "policy.onnx")


@pytest.mark.parametrize(
    ("agent", "space"),
    [
        ("rainbow", {"value_head": "c51", "encoder": "attention", "use_ensemble": True}),
        ("ppo", {"encoder": "residual", "norm_type": "rms", "spectral_norm": True}),
        ("impala", {"norm_type": "layer", "learning_rate": 1e-5}),
    ],
)
def test_on_raw_observations_of_an_environment(workspace, agent, space):
    task = {"kind": "gym", "env": "CartPole-v1", "eval_episodes": 2}
    spec = {"name": "gym", "task": task, "agent": agent, "space": space}
    policy, session = exported(
        workspace, spec | {"training": {"steps": 1_600, "epochs": 1, "width": 16}}
    )
    rng = np.random.default_rng(0)
    seen = (rng.normal(size=(1_000, 4)) * 10 ** rng.uniform(-2, 1, (1_000, 1))).astype(np.float32)
    own = [policy.act(each) for each in seen]
    assert set(own) == {0, 1}
    assert session.run(["action"], {"observation": seen})[0].tolist() == own
    assert session.run(["action"], {"observation": seen[:1]})[0].tolist() == own[:1]


def test_on_a_markets_observations(workspace):
    policy, session = exported(workspace, market_study(space={"value_head": "qr"}), True)
    bars = workspace.folder / "bars.csv"
    seen = np.concatenate([policy.observations(bars, held)[-500:] for held in (-0.5, 0)])
    (actions,) = session.run(["action"], {"observation": seen})
    assert len(set(actions)) > 1
    assert actions.tolist() == policy._policy(torch.from_numpy(seen)).tolist()
    assert actions[-1] == policy.next_action(bars).action
    workspace.hpo("export", "tiny", "-o", "policy")
    assert not (workspace.folder / "policy/policy.onnx").exists()


def test_the_graph_makes_inputs_of_nested_and_discrete_observations_as_training_does():
    space = spaces.Dict(
        cell=spaces.MultiDiscrete([2, 3], start=[1, -1]), place=spaces.Box(-1, 1, (2,)), seed=0
    )
    parts = tuple(part for part, _ in pieces(space))
    terms = SimpleNamespace(
        parts=parts, centre=(0.1,) * 7, scale=(0.05,) * 7, image=None, mask=None
    )
    seen = [space.sample() for _ in range(20)]
    assert list(example_inputs(terms)) == ["observation.cell", "observation.place"]
    given = [torch.tensor(np.array([each[key] for each in seen])) for key in space]
    assert np.allclose(traced_inputs(terms, given), States(terms)(seen))


def test_a_trainer_of_the_users_own_is_refused(workspace):
    workspace.run(toy_study(trials=1))
    assert "built-in agent" in workspace.hpo("export", "toy", "-o", "x", "--onnx", status=2).stderr
