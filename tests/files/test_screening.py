"""What is said of a file before any training, and the ordinary files that must be read."""

import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.edgeless import PRICES, edgeless_market
from hpo.service.planning import draft_study
from tests.support.markets import bars_of, frame
from tests.support.product import market_study
from trials.common.errors import InputError
from trials.market.data.screening import screen
from trials.market.io.builtin import nasdaq, planted
from trials.market.io.reader import read_bars

BARS = frame(300)


@pytest.mark.parametrize(
    ("kind", "strength", "words"),
    [
        ("heikin_ashi", 0.5, "Heikin-Ashi"),
        ("renko", 1, "Renko"),
        ("moving_average", 2, "average over 2 bars"),
        ("stale_opens", 0.7, "spread of|opens may be stale"),
        ("hidden_spread", 1, r"spread of (9|10)\d bps.*task.spread_bps"),
        ("tick_change", 0.1, "tick changes from 0.0001 to 0.1"),
        ("locked_limits", 0.02, "Nothing seems to have traded"),
        ("bad_wicks", 100, "high or the low is far beyond"),
    ],
)
def test_a_spoilt_file_is_warned_of(kind, strength, words):
    assert re.search(words, " ".join(screen(bars_of(edgeless_market(kind, strength, 3, 2_000)))))


@pytest.mark.parametrize(("memory", "words"), [(0.2, "momentum from"), (-0.2, "reversal from")])
def test_closes_that_remember_are_warned_of_as_ambiguous(memory, words):
    (warning,) = screen(bars_of(planted(3_000, memory)[["Date", "Close"]]))
    assert f"Closes alone cannot tell {words}" in warning


def test_computed_prices_in_the_test_alone_are_not_taken_for_a_spread():
    table = edgeless_market("heikin_ashi", 0.5, 3)
    table[:4_000] = edgeless_market("leaking_feature", 1, 3).drop(columns="signal")[:4_000]
    assert "Heikin-Ashi" in screen(bars_of(table))[-1]


def test_real_bars_are_not():
    assert screen(bars_of(nasdaq())) == []


def launched(workspace, table):
    table.to_csv(workspace.folder / "bars.csv", index=False)
    return draft_study(market_study(), workspace.context(), workspace.folder).plan.task.summary


@pytest.mark.parametrize(
    ("kind", "strength", "spread"), [("adjusted_tick", 0.55, 0.01), ("tick_change", 0.1, 0.1)]
)
def test_the_launch_quotes_the_spread_of_the_latest_tick(workspace, kind, strength, spread):
    summary = launched(workspace, edgeless_market(kind, strength, 3, 1_500))
    assert summary.spread == pytest.approx(spread, rel=0.02)


def test_a_change_of_bar_length_is_warned_of_and_the_test_is_counted_by_its_own(workspace):
    days, hours = pd.bdate_range("2015", periods=700), pd.date_range("2018", periods=900, freq="h")
    summary = launched(workspace, frame(1_600).assign(Date=[*days, *hours]))
    assert summary.bars_per_year == pytest.approx(8_766)
    assert summary.detectable_sharpe == pytest.approx(2.49 * (8_766 / 320) ** 0.5, rel=0.01)
    assert re.search(
        "from 1 day to 1 hour at around 2018-01-01T00.*too short to tell",
        " ".join(summary.warnings),
    )


@pytest.mark.parametrize("name", ["Stock Splits", "Contract Size", "Asset Turnover"])
def test_a_column_of_figures_is_not_taken_for_symbols(tmp_path, name):
    BARS.assign(**{name: 4.0 * (BARS.index == 150)}).to_csv(tmp_path / "bars.csv", index=False)
    assert len(read_bars(tmp_path / "bars.csv").bars) == 300


def test_a_column_of_numeric_codes_still_is():
    both = pd.concat([BARS.assign(**{"Stock ID": code}) for code in (600519, 600036)])
    with pytest.raises(InputError, match="several instruments"):
        read_bars(both)


def test_an_adj_close_below_zero_matters_only_when_it_is_used():
    table = BARS.assign(**{"Adj Close": BARS["Close"] - BARS["Close"].median()})
    assert read_bars(table).warnings == read_bars(BARS).warnings
    with pytest.raises(InputError, match=r"Set task\.adjusted to false"):
        read_bars(table, adjusted=True)


@pytest.mark.parametrize("columns", [[*PRICES, "Volume"], ["Close"]])
def test_suspended_days_priced_at_zero_are_dropped(columns):
    table = BARS[["Date", *columns]].copy()
    table.loc[[40, 41, 200], columns] = 0
    reading = read_bars(table[::-1])
    assert len(reading.bars) == 297 and "Dropped 3 rows priced at 0" in reading.warnings[0]


def test_a_close_of_zero_on_a_day_that_traded_is_refused():
    with pytest.raises(InputError, match="above zero"):
        read_bars(BARS.assign(Close=BARS["Close"] * (BARS.index != 7)))


@pytest.mark.parametrize(
    ("rows", "advice"), [([20, 21], r"every such row \(2 in all"), (range(60), "by ratio")]
)
def test_prices_below_zero_get_advice_that_works(rows, advice):
    table = BARS.copy()
    table.loc[rows, PRICES] *= -1
    with pytest.raises(InputError, match=advice) as refusal:
        read_bars(table)
    last = re.search(r"after (\S+)Z", str(refusal.value))[1]
    assert len(read_bars(table[table["Date"] > last]).bars) == 299 - rows[-1]


def test_warnings_count_only_the_bars_that_are_kept():
    table = BARS.assign(signal=np.where(BARS.index < 50, np.nan, 1.0))
    table.loc[[10, 49, 100], "High"] = np.nan
    table.loc[20, "Close"] *= 10
    said = " ".join(read_bars(table, features=["signal"]).warnings)
    assert "high is missing from 1 of" in said and "split-sized" not in said


def test_data_check_refuses_a_split_that_run_would(workspace):
    checked = workspace.hpo("data", "check", "bars.csv", "--split", "0.96,0.02,0.02", status=2)
    with pytest.raises(InputError) as refusal:
        spec = market_study(task={"split": [0.96, 0.02, 0.02]})
        draft_study(spec, workspace.context(), workspace.folder)
    assert str(refusal.value).partition("is too short")[2] in checked.stderr.partition("short")[2]
