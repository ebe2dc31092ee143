"""One small market study, and all that a user takes away from it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import hpo
from tests.support.markets import frame
from tests.support.product import TINY_MARKET, market_study
from trials.maths.performance import sharpe

SIZED = {"kelly_floor": 0.25, "kelly_fraction": 0.1, "kelly_window": 60, "learning_rate": 0.01}
SPEC = market_study(
    task={"features": ["signal"], "min_trades": 0},
    space=TINY_MARKET["space"] | SIZED,
    training=TINY_MARKET["training"] | {"steps_per_update": 4},
)
TABLE = frame(signal=lambda t: t["Close"].pct_change(-1).fillna(0) + np.cos(np.arange(900)) / 99)


@pytest.fixture(scope="module")
def done(module_workspace):
    workspace = module_workspace
    TABLE.to_csv(workspace.folder / "bars.csv", index=False)
    workspace.printed = workspace.hpo("run", workspace.write(SPEC), "--workers", 1)
    workspace.study = workspace.json("show", "tiny")
    workspace.hpo("export", "tiny", "-o", "policy")
    workspace.policy = hpo.load_policy(workspace.folder / "policy")
    return workspace


def test_the_result_is_whole_and_said_in_words(done):
    result, test = done.study["result"], done.study["result"]["test"]
    passed = min(test["low"], test["timing_low"]) > 0
    assert result["verdict"] == ("edge" if passed and not result["doubts"] else "no_edge")
    assert test["low"] < test["score"] < test["high"]
    assert (
        test["score"]
        == test["seeds"][int(np.argmax(result["validation"]["seeds"]))]
        == test["at_costs"]["1x"]
    )
    assert test["at_costs"]["0x"] > test["score"] > test["at_costs"]["5x"]
    assert test["late_features"] != test["score"]
    assert test["buy_and_hold"] == pytest.approx(
        sharpe(np.r_[0, TABLE["Close"].pct_change()[721:]], 261), abs=0.01
    )
    assert (result["tries"], result["earlier_tests"], test["start"][:10]) == (
        sum(len(trial["epochs"]) for trial in done.json("trials", "tiny")),
        0,
        f"{TABLE['Date'][720]:%Y-%m-%d}",
    )
    assert "too short to tell" in done.printed.stderr.partition("trial 0")[0]
    for words in (
        "dge found.",
        f"{test['score']:.2f}, with a 90% interval",
        "Buy-and-hold",
        "overstate",
        "too short",
    ):
        assert words in done.printed.stdout
    assert len(list(done.home.glob("studies/*/*/checkpoints/*"))) == 2


def test_predict_reproduces_the_test_sharpe_with_no_database(done, tmp_path):
    test = done.study["result"]["test"]
    arguments = (
        "predict",
        "policy",
        "bars.csv",
        "-o",
        tmp_path / "out.csv",
        "--start",
        test["start"],
    )
    printed = done.hpo(*arguments, "--position", "-0.25", HPO_HOME=str(tmp_path / "none")).stdout
    rows = pd.read_csv(tmp_path / "out.csv")
    assert list(rows) == ["time", "action", "position", "fill_price", "cost", "net_return"]
    returns = rows["net_return"][rows["time"] >= test["start"]].to_numpy()
    assert sharpe(returns, done.study["data"]["bars_per_year"]) == pytest.approx(
        test["score"], abs=1e-6
    )
    assert not rows["position"][:721].any()
    assert rows["fill_price"].isna().equals(rows["cost"] == 0)
    assert "holding -0.250× equity, the policy would" in printed
    assert printed.splitlines()[-1].startswith("Verdict:")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("cut", [65, 66, 500])
def test_on_a_file_cut_short_the_rows_that_remain_are_unchanged(done, cut):
    pd.testing.assert_frame_equal(
        done.policy.predict(TABLE[:cut]).table,
        done.policy.predict(TABLE).table[:cut],
        check_exact=True,
    )


def test_the_next_action_takes_three_lines_of_python(done):
    order = done.policy.next_action(TABLE.set_index("Date"), position=0.0)
    assert order.action == done.policy.predict(TABLE, position=0.0).order.action
    assert order.time == "2024-12-31T00:00:00Z"


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (TABLE.drop(columns="signal"), "task.features is 'signal', but it lacks"),
        (TABLE[:40], "only 40 bars, .* at least 253 bars"),
        (
            TABLE.assign(Date=pd.date_range("2020", periods=900, freq="h")),
            "bar length is 0 days 01:00",
        ),
    ],
)
def test_bars_that_do_not_suit_the_policy_are_refused(done, table, words):
    with pytest.raises(hpo.InputError, match=words):
        done.policy.predict(table)


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        (
            "weights.safetensors",
            lambda content: content[:-1] + bytes([content[-1] ^ 1]),
            "checksum",
        ),
        ("policy.json", lambda content: content[:50], "policy.json is damaged"),
        (
            "policy.json",
            lambda content: content.replace(b'"width": 16', b'"width": 8').replace(
                b'"sha256"', b'"x"'
            ),
            "does not fit",
        ),
        ("policy.json", lambda content: json.dumps({"format_version": 2}).encode(), "Upgrade"),
    ],
)
def test_a_damaged_export_says_what_is_damaged(done, tmp_path, name, damage, words):
    copy = shutil.copytree(done.folder / "policy", tmp_path / "copy")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(hpo.InputError, match=words):
        hpo.load_policy(copy)


def test_a_trial_replays_score_for_score(done, tmp_path):
    (tmp_path / "again.yaml").write_text(done.hpo("trials", "tiny", "--config", 2).stdout)
    trained = done.json("train", tmp_path / "again.yaml")
    searched = done.json("trials", "tiny")[2]["epochs"]  # A replay is never pruned.
    assert trained["epochs"][: max(2, len(searched))] == searched
    assert (trained["steps"], trained["observation_size"], trained["device"]) == (960, 19, "cpu")


@pytest.mark.parametrize("width", [1366, 390])
def test_the_report_draws_every_chart_offline_and_fits_the_screen(done, page, width):
    done.hpo("report", "tiny", "-o", "report.html")
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((done.folder / "report.html").as_uri())
    assert "dge found" in page.locator("h2").first.inner_text()
    for chart in ("equity", "finalists", "costs", "history", "curves"):
        page.wait_for_selector(f"#{chart} .main-svg")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_other_test_bars_change_no_trial_no_finalist_and_not_the_policy(done, workspace):
    swapped = TABLE.copy()
    swapped.iloc[720:, 1:] = frame(seed=7, signal=5.0).iloc[720:, 1:].round(0)
    swapped.to_csv(workspace.folder / "bars.csv", index=False)
    study, trials = workspace.run(SPEC, workers=1)
    workspace.hpo("export", "tiny", "-o", "policy")

    originals = done.local().trials("tiny").items
    assert [(t.params, t.epochs) for t in trials] == [(t.params, t.epochs) for t in originals]
    assert study.result.model_dump()["finalists"] == done.study["result"]["finalists"]
    weights = [
        (each.folder / "policy/weights.safetensors").read_bytes() for each in (done, workspace)
    ]
    assert weights[0] == weights[1]
    assert study.result.test.score != done.study["result"]["test"]["score"]


def test_every_further_look_at_the_test_bars_is_counted_and_an_interrupted_one_is_not(workspace):
    local, spec = (
        workspace.local(),
        market_study(budget={"trials": 1}, finalists={"count": 1, "seeds": 1}),
    )
    local.submit_file(workspace.write(spec))
    for stage in ("Training 1 finalists", "Testing"):
        workspace.drive(lambda stage=stage: stage in (local.study("tiny").message or ""))
    assert workspace.run(spec)[0].result.earlier_tests == 0

    extended, _ = workspace.run(spec | {"budget": {"trials": 2}})
    assert (extended.result.earlier_tests, extended.result.tries) == (1, 6)
    local.submit_file(workspace.write(spec | {"name": "warm", "warm_start": "tiny"}))
    local.delete("tiny")
    warm, (first,) = workspace.run(spec | {"name": "warm", "warm_start": "tiny"})
    assert (warm.result.earlier_tests, warm.result.tries, first.params) == (
        2,
        9,
        extended.result.params,
    )
    assert any("weakens the test" in warning for warning in warm.result.warnings)
