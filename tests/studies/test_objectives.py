"""Metrics, objectives and constraints, and the places where they show."""

import csv
import io
import sys

import optuna
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.fronts import hypervolume
from tests.support.product import toy_study

TRAINER = """
import json, sys
x, y = map(float, sys.argv[1:])
for epoch in range(1, 7):
    print(json.dumps({"epoch": epoch, "score": x - y - 1 / epoch, "cost": x + y, "x": 7, "<b>": 1}))
"""


def study_of(name, **keys):
    task = {"kind": "command", "command": [sys.executable, "-S", "-c", TRAINER, "{x}", "{y}"]}
    space = {key: {"low": 0.0, "high": 1.0} for key in "xy"}
    return toy_study(name, task, 24, space=space, training={"epochs": 6}, **keys)


@pytest.fixture(scope="module")
def studies(module_workspace):
    both = study_of("both", objectives={"score": "maximize", "cost": "minimize"})
    bounded = study_of("bounded", constraints={"cost": {"high": 0.5}}, finalists={"count": 2})
    return {spec["name"]: module_workspace.run(spec, workers=1) for spec in (both, bounded)}


def test_the_front_is_optunas_and_pruning_still_works(module_workspace, studies):
    study, _ = studies["both"]
    stock = optuna.load_study(
        study_name="both", storage=f"sqlite:///{module_workspace.home}/hpo.db"
    )
    assert sorted(study.front) == [trial.number for trial in stock.best_trials]
    assert [each.name for each in stock.directions] == ["MAXIMIZE", "MINIMIZE"]
    assert len(study.front) > 1
    assert study.front[0] == study.best.number
    assert study.trials.pruned > 0
    assert "cost (minimize)" in module_workspace.hpo("show", "both").stdout


def test_the_winner_keeps_to_the_constraint_although_others_score_more(studies):
    study, trials = studies["bounded"]
    assert max(study.best.metrics["cost"], study.result.metrics["cost"]) <= 0.5
    assert [trial.feasible for trial in trials] == [t.metrics["cost"] <= 0.5 for t in trials]
    assert any(sum(t.params.values()) > 0.5 and t.state == "pruned" for t in trials)
    assert max(t.params["x"] - t.params["y"] - 1 / 6 for t in trials) > study.best.score


def test_metrics_are_in_the_csv_and_in_tensorboard(module_workspace, studies):
    trial = studies["both"][1][0]
    row = next(csv.DictReader(io.StringIO(module_workspace.hpo("trials", "both", "--csv").stdout)))
    assert [float(row[key]) for key in ("x", "metric_x", "cost")] == [0.5, 7, 1]
    for _ in range(2):
        module_workspace.hpo("tensorboard", "both", "-o", "runs")
    run = EventAccumulator(str(module_workspace.folder / "runs/trial-0000")).Reload()
    assert {each.step: each.value for each in run.Scalars("score")} == pytest.approx(
        {each.epoch: each.score for each in trial.epochs}
    )
    assert len(run.Scalars("cost")) == len(trial.epochs)


def test_the_report_draws_the_front_and_any_metric(module_workspace, studies, page):
    module_workspace.hpo("report", "both", "-o", "both.html")
    page.goto((module_workspace.folder / "both.html").as_uri())
    drawn = page.locator("#front .scatterlayer .trace").first.locator(".point")
    assert drawn.count() == len(studies["both"][0].front)
    page.locator("#metrics .updatemenu-header").click()
    assert page.locator("#metrics .updatemenu-dropdown-button").all_text_contents() == [
        "cost",
        "x",
        "<b>",
    ]


def test_a_comparison_names_only_what_differs(module_workspace, studies):
    found = module_workspace.json("compare", "both", "bounded")
    assert [study["name"] for study in found["studies"]] == ["both", "bounded"]
    assert found["differences"] == {
        "objectives.score": ["maximize", None],
        "objectives.cost": ["minimize", None],
        "finalists.count": [0, 2],
        "constraints.cost.high": [None, 0.5],
    }
    assert "constraints.cost.high" in module_workspace.hpo("compare", "both", "bounded").stdout
    assert "Name 2 to 20" in module_workspace.hpo("compare", "both", status=2).stderr


def test_the_benchmarks_hypervolume_adds_up_rectangles():
    assert hypervolume([(0.1, 3), (0.6, 1), (0.7, 2), (0, 5)]) == pytest.approx(1 * 1 + 0.5 * 2)
