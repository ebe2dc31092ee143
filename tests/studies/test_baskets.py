"""Whole studies of baskets and of walk-forward tests, by the command and by REST."""

import io
import json

import pandas as pd
import psutil
import pytest
import yaml

import hpo
from hpo.service.running import start_controller
from hpo.storage.change import changing
from tests.support.baskets import basket_study, closes, sharpe_of_rows, write_files
from tests.support.product import TINY_MARKET, market_study

TABLE = closes()
SPLIT = {"validation": "2023-01-01", "test": "2023-10-01"}
REFITTED = {"split": SPLIT, "refit": "6mo", "features": [{"file": "vix.csv", "name": "vix"}]}
ONE_FINALIST = {"count": 1, "seeds": 2}
# So brief a training learns nothing but a tilt, without which it would stay flat.
TILTED = TINY_MARKET["space"] | {"kept_tilt": 0.9}


@pytest.fixture(scope="module")
def done(module_workspace):
    write_files(module_workspace.folder / "bars", TABLE)
    TABLE["A"].pct_change().abs().rolling(9).mean().dropna().to_csv(
        module_workspace.folder / "vix.csv"
    )
    study, _ = module_workspace.run(
        basket_study(task=REFITTED, finalists=ONE_FINALIST, space=TILTED)
    )
    assert study.state == "finished", study.error
    return module_workspace


def test_the_stored_rows_add_up_to_the_result_and_its_parts(done):
    said = done.hpo("report", "basket", "--rows", "rows.csv")
    study, rows = done.local().study("basket"), pd.read_csv(done.folder / "rows.csv")
    test, yearly = study.result.test, study.data.bars_per_year
    assert sharpe_of_rows(rows, yearly) == pytest.approx(test.score) and "rows.csv" in said.stderr
    assert [window.start[:10] for window in test.windows] == [
        "2023-10-02",
        "2024-04-01",
        "2024-10-01",
    ]
    for part in (*test.windows, *test.years):
        own = rows[rows["time"].str[:10].between(part.start[:10], part.end[:10])]
        assert sharpe_of_rows(own, yearly) == pytest.approx(part.score)
    assert [each.symbol for each in test.instruments] == list("ABCD")
    assert (len(test.seeds), test.pooled_seeds) == (2, 2)
    assert study.result.trained_until == test.end == "2024-12-31T00:00:00Z"
    assert "12-month momentum" in done.hpo("show", "basket").stdout


def test_the_report_draws_the_rules_and_the_parts(done, page):
    done.hpo("report", "basket", "-o", "report.html")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((done.folder / "report.html").as_uri())
    for chart in ("rules", "windows", "instruments"):
        page.wait_for_selector(f"#{chart} .main-svg")
    assert page.locator("#years").count() == 0  # The test has only a quarter of its first year.
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_export_is_the_last_refit_and_gives_tonights_orders(done):
    done.hpo("export", "basket", "-o", "policy")
    manifest = json.loads((done.folder / "policy/policy.json").read_text())
    assert (manifest["format_version"], manifest["seeds"]) == (4, 2)
    kept = {path.parent.name for path in done.home.glob("studies/*/refit-*/checkpoints")}
    assert kept == {"refit-3", "refit-7"}
    (done.folder / "held.csv").write_text("symbol,position\nA,0.25\n")
    found = done.json("predict", "policy", "bars", "--positions", "held.csv", "-o", "out.csv")
    assert {order["symbol"]: order["position"] for order in found["orders"]} == {
        "A": 0.25,
        "B": 0,
        "D": 0,
    }
    assert found["unseen_sharpe"] is None and found["searched_bars"] > 800
    assert list(pd.read_csv(done.folder / "out.csv"))[:4] == [
        "time",
        "symbol",
        "action",
        "position",
    ]
    assert (
        "--positions FILE"
        in done.hpo("predict", "policy", "bars", "--position", 1, status=2).stderr
    )
    moved = done.hpo("predict", "policy", "bars", "--feature", "vix=gone.csv", status=2)
    assert "gone.csv" in moved.stderr or "no such file" in moved.stderr


@pytest.mark.parametrize(
    ("output", "what"), [("bars/A.csv", "in the folder of bars"), ("vix.csv", "a file that it")]
)
def test_predicting_never_overwrites_what_it_reads(done, output, what):
    done.hpo("export", "basket", "-o", "careful")
    before, inputs = (done.folder / output).read_bytes(), ("bars", "--feature", "vix=vix.csv")
    refused = done.hpo("predict", "careful", *inputs, "-o", output, status=2)
    assert f"-o is {output!r}, which is {what}" in refused.stderr
    assert (done.folder / output).read_bytes() == before


def test_a_baskets_trial_replays_score_for_score(done):
    local = done.local()
    (done.folder / "again.yaml").write_text(yaml.safe_dump(local.replay("basket", 1)))
    assert done.json("train", "again.yaml")["score"] == local.trial("basket", 1).score


def test_refits_that_are_killed_and_paused_give_the_same_result(done):
    local = done.local()
    local.submit_file(
        done.write(basket_study("broken", task=REFITTED, finalists=ONE_FINALIST, space=TILTED))
    )
    controller = start_controller(local.context, 1)

    def step_until(condition):
        while not condition():
            controller.step()

    step_until(
        lambda: len(list(done.home.glob(f"studies/{local.stored('broken').uid}/refit-*"))) > 2
    )
    assert local.study("broken").stage == "refits"
    psutil.Process(controller._backend.workers()[0].pid).kill()
    controller.step()
    local.pause("broken")
    step_until(lambda: not controller.draining)
    controller.close()
    local.resume("broken")
    done.drive()
    result = local.study("broken").result
    assert result.test == local.study("basket").result.test
    assert (result.earlier_tests, result.seen_test_bars) == (1, result.test.bars)


@pytest.mark.parametrize("agent", ["ppo", "impala"])
def test_the_other_agents_trade_a_basket_with_defaults_of_their_own(done, agent):
    spec = basket_study(agent, agent=agent, space={}, budget={"trials": 1}, finalists=ONE_FINALIST)
    study, _ = done.run(spec)
    assert study.result.test.pooled_seeds == 2 and study.settings["score"] == "last"
    assert study.result.trained_until == study.data.segments["train"].end
    done.hpo("export", agent, "-o", agent)
    found = hpo.load_policy(done.folder / agent).predict(
        done.folder / "bars", start=study.result.test.start
    )
    assert found.sharpe == pytest.approx(study.result.test.score)


def test_one_instrument_is_tested_walk_forward(done):
    task = {"refit": "4mo", "long_only": True, "leverage": 1, "funding_bps": 300}
    study, trials = done.run(
        market_study("one", task=task, budget={"trials": 2}, finalists=ONE_FINALIST)
    )
    # The last six bars are too few for a window of their own.
    assert [window.bars for window in study.result.test.windows] == [88, 92]
    assert study.result.leverage == 1
    assert {trial.params["max_position_absolute"] for trial in trials} == {4}
    done.local().write_test_rows("one", rows := io.BytesIO())
    table = pd.read_csv(io.BytesIO(rows.getvalue()))
    assert "symbol" not in table and table["position"].between(0, 1).all()
    assert sharpe_of_rows(table, study.data.bars_per_year) == pytest.approx(study.result.test.score)


def test_a_spent_budget_costs_refits_their_further_seeds_but_never_a_window(done):
    local = done.local()
    spec = basket_study(
        "brief", task=REFITTED, budget={"trials": 1, "time": "5m"}, finalists=ONE_FINALIST
    )
    local.submit_file(done.write(spec))
    done.drive(lambda: local.study("brief").stage == "refits")
    with changing(local.context.database, "brief") as change:
        change.study.seconds = 300
    done.drive()
    result = local.study("brief").result
    assert (len(result.test.windows), result.test.pooled_seeds) == (3, 1)
    assert any("1 of its 2 seeds" in warning for warning in result.warnings)


def test_defaults_follow_the_size_of_the_data(workspace):
    local, found = workspace.local(), []
    for name, symbols in (("few", ["P000", "P001", "P002"]), ("many", "all")):
        task = {"kind": "market", "dataset": "planted-basket", "symbols": symbols}
        found.append(local.submit_file(workspace.write({"name": name, "task": task})).settings)
    few, many = found
    assert many["training"]["steps"] > 2 * few["training"]["steps"]
    assert many["task"]["risk_charge"] < few["task"]["risk_charge"] / 3
    assert many["task"]["volatility_target"] == 0.15


def test_a_refit_without_a_test_is_refused_before_anything_is_stored(workspace):
    spec = market_study(task={"refit": "1y"}, finalists={"count": 0})
    assert "finalists.count" in workspace.hpo("run", workspace.write(spec), status=2).stderr
    assert not workspace.local().studies().items
