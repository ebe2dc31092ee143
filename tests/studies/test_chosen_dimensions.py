"""`search.only`, and the settings that are searched only where a study names them."""

import json

import gymnasium
import pytest

import hpo
from benchmarks.portfolio import portfolios
from hpo.service.planning import draft_study
from hpo.service.train_once import first_assignment
from tests.support.product import ROOT
from trials.gym.problem import PORTFOLIOS
from trials.rl.training import train

GYM = {"kind": "gym", "env": "CartPole-v1", "eval_episodes": 2}
MARKET = {"kind": "market", "dataset": "planted"}
BRIEF = {"steps": 640, "epochs": 2, "width": 16}


def draft(workspace, **keys):
    spec = {"name": "chosen", "task": GYM, "training": BRIEF, **keys}
    return draft_study(spec, workspace.context(), workspace.folder)


def test_only_the_listed_dimensions_vary_even_after_a_warm_start(workspace):
    spec = {"task": GYM, "agent": "ppo", "training": BRIEF, "finalists": {"count": 0}}
    wide = {"search": {"enqueue": [{"clip_range": 0.3}]}, "budget": {"trials": 1}}
    workspace.run(spec | wide | {"name": "wide"})
    only = {"search": {"only": ["learning_rate", "gamma"]}, "budget": {"trials": 5}}
    _, trials = workspace.run(narrow := spec | only | {"name": "narrow", "warm_start": "wide"})
    varied = {name for name in trials[0].params if len({t.params[name] for t in trials}) > 1}
    assert varied == {"learning_rate", "gamma"}
    listed = workspace.hpo("space", "--file", workspace.write(narrow)).stdout
    assert "It searches only learning_rate, gamma." in listed


@pytest.mark.parametrize("agent", ["rainbow", "ppo", "impala"])
def test_the_portfolio_follows_the_defaults_within_the_space(workspace, agent):
    plan = draft(workspace, agent=agent, training={}).plan
    shipped = json.loads(PORTFOLIOS.read_text())[agent]
    assert shipped == portfolios()[agent] and len(shipped) == 3
    assert plan.openings == [plan.defaults, *map(plan.space.configure, shipped)]
    rates = {"learning_rate": {"low": 1e-5, "high": 2e-5}}
    only = {"only": ["learning_rate", "gamma"]}
    plan = draft(workspace, agent=agent, space=rates, search=only).plan
    for params in plan.openings:
        assert 1e-5 <= params["learning_rate"] <= 2e-5
        assert {n for n, v in params.items() if plan.defaults.get(n) != v} <= {*only["only"]}
    for keys in ({"task": MARKET}, {"search": {"sampler": "tpe"}}):
        assert len(draft(workspace, agent=agent, **keys).plan.openings) == 1


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"search": {"only": ["gama"]}}, "'gama', which this study lacks. Did you mean 'gamma'"),
        ({"search": {"only": "hindsight_ratio"}}, "which this study lacks"),
        ({"search": {"only": []}}, "search.only"),
        ({"search": {"only": ["v_min"]}}, "no effect while value_head is scalar"),
        ({"search": {"only": ["tau"]}, "space": {"tau": 0.1}}, "space gives it one value"),
        ({"search": {"only": ["tau"], "enqueue": [{"gamma": 0.96}]}}, "does not list it"),
        ({"space": {"steps_per_update": {"choices": [4, 400]}}}, "Keep it to 320"),
        ({"space": {"steps_per_update": 4}, "agent": "ppo"}, "not a dimension of ppo"),
    ],
)
def test_what_would_not_be_searched_is_refused(workspace, keys, said):
    with pytest.raises(hpo.InputError, match=said):
        draft(workspace, **keys)


@pytest.mark.parametrize("task", [GYM, MARKET], ids=["gym", "market"])
def test_an_optional_dimension_changes_training_but_not_at_its_default(workspace, task):
    def losses(**space):
        planned = draft(workspace, task=task, space=space | {"use_noisy_nets": False})
        return [report.epoch.loss for report in train(first_assignment(planned, workspace.folder))]

    moved = {"width": 24, "steps_per_update": 16, "final_epsilon": 0.9, "exploration_fraction": 1}
    assert draft(workspace, task=task).plan.space.by_name.keys().isdisjoint(moved)
    assert losses(**{name: {} for name in moved}) == (usual := losses())
    assert all(losses(**{name: value}) != usual for name, value in moved.items())


def test_a_searched_width_reaches_the_test_the_export_and_a_replay(workspace):
    spec = {"name": "wide", "task": GYM, "training": BRIEF, "budget": {"trials": 2}}
    spec |= {"space": {"width": {"choices": [16, 40]}}, "finalists": {"count": 2, "seeds": 1}}
    spec |= {"search": {"only": ["width"]}, "score": "last"}
    for way in ("maximize", "minimize"):  # So each width wins once.
        study, trials = workspace.run(spec | {"name": way, "objectives": {"grad_norm": way}})
        workspace.hpo("export", way, "-o", way)
        policy = json.loads((workspace.folder / way / "policy.json").read_text())
        assert policy["width"] == study.result.params["width"]
        seen, _ = gymnasium.make("CartPole-v1").reset(seed=0)
        assert hpo.load_policy(workspace.folder / way).act(seen) in (0, 1)
    winners = {
        workspace.local().study(way).result.params["width"] for way in ("maximize", "minimize")
    }
    assert winners == {16, 40}
    replayed = workspace.json("train", workspace.write(workspace.local().replay(way, 1)))
    assert replayed["epochs"][-1]["loss"] == trials[1].epochs[-1].loss


def test_the_published_rainbow_has_its_six_parts_in_every_trial(workspace):
    listed = workspace.json("space", "--file", ROOT / "examples/published_rainbow.yaml")
    fixed = {each["name"]: each["choices"] for each in listed if "choices" in each}
    assert fixed["use_dueling"] == fixed["use_per"] == fixed["use_noisy_nets"] == [True]
    assert (fixed["value_head"], fixed["n_steps"]) == (["c51"], [3])
