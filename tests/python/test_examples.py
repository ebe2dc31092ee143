"""The examples, as a user runs them."""

import inspect
import re
import runpy
import sys

import nbclient
import nbformat
import optuna
import pytest

import hpo.sb3
from hpo.client import Client
from tests.support.environments import EXAMPLES


@pytest.mark.parametrize(
    ("name", "arguments"), [("torch_loop", [10]), ("conditional", [10]), ("sb3_a2c", [3, 128])]
)
def test_an_optuna_objective_runs_under_both(workspace, python, monkeypatch, name, arguments):
    path = EXAMPLES / "from_optuna" / f"{name}.py"
    script = python(workspace, path, *arguments)
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    stock = optuna.create_study()
    stock.optimize(runpy.run_path(str(path))["objective"], n_trials=1)
    printed, said = script.communicate(timeout=200)
    assert script.returncode == 0, said
    assert f"Trials: {arguments[0]}" in printed
    (study,) = workspace.local().studies()
    assert study.trials.failed == 0
    assert study.result.was_rerun
    assert stock.best_params.keys() & study.best.params.keys()
    assert (study.trials.pruned > 0) == (name == "torch_loop")


def test_the_notebook_runs_in_a_kernel_and_shows_the_study_and_its_charts(workspace):
    notebook = nbformat.read(EXAMPLES / "tune.ipynb", as_version=4)
    failing = (
        "def bad(trial):\n    return 1 / 0\n\nhpo.tune(bad, {'x': {'choices': [1, 2]}}, n_trials=1)"
    )
    notebook.cells.append(
        nbformat.v4.new_code_cell(failing, metadata={"tags": ["raises-exception"]})
    )
    client = nbclient.NotebookClient(notebook, timeout=120)
    client.execute(cwd=workspace.folder, env=workspace.environment())
    _, (panel, *others), (table,), charts, (loaded,), failed = (
        cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    )
    assert others == []
    assert "on fresh seeds" in panel.data["text/html"]
    assert "The front" in loaded.data["text/html"]
    assert "<th>features</th>" in table.data["text/html"]
    assert sum("application/vnd.plotly.v1+json" in each.get("data", ()) for each in charts) >= 4
    assert failed[-1].ename == "StudyFailedError"
    assert "return 1 / 0" in failed[-1].evalue


def test_the_manuals_first_example_runs_and_its_signatures_are_the_real_ones(here):
    page = (EXAMPLES.parent / "docs/python.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["study"].best.params["lr"] == pytest.approx(1e-3, rel=0.5)
    calls = re.findall(r"[`\n](\w+)(\(.*?\))(?=`| ->)", page)
    owners = (hpo, hpo.Study, hpo.Trial, hpo.sb3, Client)
    for name, written in calls:
        found = [getattr(owner, name) for owner in owners if callable(getattr(owner, name, 0))]
        real = [[p for p in inspect.signature(each).parameters if p != "self"] for each in found]
        listed = re.findall(r"[(,] ?\**(\w+)", written)
        assert any(each[: len(listed)] == listed for each in real), name
    assert len(calls) > 30
