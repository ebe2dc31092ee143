"""A trial's printed settings give its trainer what the trial itself got."""

import random

import pytest
import yaml

from benchmarks.simulation import simulated_plan
from hpo.service.winners import fixed_space
from tests.support.product import ROOT

RANGE = {"low": 0.0, "high": 1.0}
OWN = {
    "kind": {"choices": ["plain", "momentum", None, [1, 2]]},
    "rate": RANGE,
    "momentum": RANGE | {"active_when": {"kind": ["momentum"]}},
    "nested": {"choices": [True, False], "active_when": {"momentum": {"low": 0.5}}},
    "flag": {"choices": ["--fast", ""], "active_when": {"kind": ["plain"]}},
    "layers": {"choices": [[8], [8, 8]], "active_when": {"kind": [None, [1, 2]]}},
    "both": RANGE | {"active_when": {"kind": ["Plain", None], "rate": {"high": 0.5}}},
}
OVER_AN_AGENTS = {
    "gamma": {"active_when": {"value_head": ["c51"]}},
    "num_atoms": {"active_when": {"value_head": ["scalar"]}},
}


@pytest.mark.parametrize(("agent", "space"), [("none", OWN), ("rainbow", OVER_AN_AGENTS)])
def test_pasted_settings_switch_on_the_same_dimensions(agent, space):
    plan, rng, shapes = simulated_plan(agent=agent, space=space), random.Random(0), set()
    for _ in range(30):
        drawn = {each.name: each.value_at(rng.random()) for each in plan.space.dimensions}
        params = plan.space.configure(drawn)
        pasted = yaml.safe_load(yaml.safe_dump(fixed_space(plan, params)))
        again = simulated_plan(agent=agent, space=pasted).space
        assert again.configure() == params and again.by_name.keys() == drawn.keys()
        shapes.add(frozenset(params.keys() & space.keys()))
    assert len(shapes) > 2


def test_a_replay_is_not_given_a_dimension_that_was_inactive(workspace):
    spec = yaml.safe_load(
        (folder := ROOT / "examples/own_trainer").joinpath("study.yaml").read_text()
    )
    spec["task"]["cwd"] = str(folder)
    _, (trial,) = workspace.run(spec | {"budget": {"trials": 1}, "finalists": {"count": 0}})
    (workspace.folder / "again.yaml").write_text(
        workspace.hpo("trials", "line-fit", "--config", 0).stdout
    )
    again = workspace.json("train", "again.yaml")
    assert "momentum" not in trial.params
    assert (again["params"], again["score"]) == (trial.params, trial.score)
