"""`hpo.run`, on DataFrames and files."""

import subprocess
import sys

import pandas as pd
import pytest

import hpo
from tests.support.product import TINY_MARKET, toy_study


def test_a_dataframe_is_studied_on_a_metric_and_the_verdict_stays_about_the_sharpe(here):
    bars = pd.read_csv("bars.csv")
    spec = {"name": "frame", **TINY_MARKET, "objectives": {"sortino": "maximize"}}
    study = hpo.run(spec, bars=bars, workers=1)
    result, table = study.result, study.trials_dataframe()
    assert {"sortino", "return", "max_drawdown", "turnover", "trades"} <= set(table)
    assert (table.score == table.sortino).all()
    assert result.validation.score == pytest.approx(result.metrics["sharpe"])
    assert result.search_score == study.best.metrics["sharpe"] != study.best.score
    assert "chosen for its sortino" in study._repr_html_()
    assert {"history", "curves", "metrics"} <= set(study.charts())
    assert hpo.load_policy(study.export("policy")).next_action(bars)
    assert hpo.run(spec, bars=bars).result == result
    with pytest.raises(hpo.InputError, match=r"bars .* have changed"):
        hpo.run(spec, bars=bars[:-1])


def test_a_study_file_runs_by_its_path(here):
    assert len(hpo.run(here.write(toy_study()), workers=1).trials) == 4
    with pytest.raises(hpo.InputError, match="no study named 'other'"):
        hpo.load_study("other")


@pytest.mark.parametrize(
    ("spec", "bars", "said"),
    [
        ({"name": "a", "task": {"dataset": "nasdaq"}}, "bars.csv", "so is task.dataset"),
        ({"name": "a"}, pd.Series([1.0]), "bars holds a Series"),
        ({"name": "a", "objectives": {"sortin": "maximize"}}, "bars.csv", "sortin.*sortino"),
        ({"name": "a", "space": {"gamma": float("nan")}}, "bars.csv", "space.gamma holds nan"),
        (3, None, "Pass a dict"),
    ],
)
def test_bad_input_is_named(here, spec, bars, said):
    with pytest.raises(hpo.InputError, match=said):
        hpo.run(spec, bars=bars)


def test_importing_the_package_loads_no_library():
    heavy = {"numpy", "pandas", "torch", "optuna", "sqlalchemy", "pydantic", "plotly"}
    code = f"import sys, hpo; assert not {heavy} & sys.modules.keys()"
    code += (
        "; hpo.tune; assert not {'torch', 'onnx', 'IPython', 'tensorboard'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
