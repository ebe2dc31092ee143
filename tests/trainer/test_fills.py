"""Orders fill only at prices, and on bars, where somebody could have traded."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.edgeless import KINDS, PRICES, edgeless_market
from tests.support.markets import bars_of, frame, trading
from trials.market.data.prices import trailing_ticks, untraded
from trials.market.env.config import LEAD, fit_config
from trials.market.env.ledger import Market
from trials.market.env.orders import FULL_MARKET_ORDER, STYLES, Quotes
from trials.market.env.tables import build_tables
from trials.market.evaluation.backtest import straight_through

PATIENT_LIMIT = 3


def fills(table, **options):
    bars = bars_of(table)
    return list(Quotes(bars, fit_config(bars, validation_start=len(bars), **options)).fills())


def on_grid(table, tick):
    return table.assign(**table[PRICES].div(tick, axis=0).round().mul(tick, axis=0))


def penny(count=600):
    return on_grid(frame(count).assign(**frame(count)[PRICES] / 100), 0.01)


@pytest.mark.parametrize("ticks", [(0.01, 0.25), (0.25, 0.01), (1 / 16, 0.01), (0.0001, 0.5)])
@pytest.mark.parametrize("columns", [PRICES, ["Close"]])
def test_the_tick_follows_the_history_up_and_down(ticks, columns):
    table = on_grid(frame(600), np.repeat(ticks, 300))[["Date", *columns]]
    found = trailing_ticks(bars_of(table))
    assert (np.median(found[100:300]), np.median(found[400:])) == ticks
    assert (found[400:] == ticks[1]).mean() > 0.95


@pytest.mark.parametrize(
    "factor",
    [
        0.998 ** (np.arange(600)[::-1] // 63),
        0.99999 ** np.arange(600)[::-1],
        np.repeat([1 / 3, 1], 300),
        np.repeat([7, 1], 300),
    ],
    ids=["quarterly dividends", "daily accrual", "a split", "a reverse split"],
)
@pytest.mark.parametrize("digits", [4, 12])
def test_the_tick_survives_adjustment(factor, digits):
    table = penny()
    adjusted = table.assign(**table[PRICES].mul(factor, axis=0).round(digits))
    settled = np.r_[100:300, 400:600]
    found = trailing_ticks(bars_of(adjusted))[settled]
    assert np.isclose(found, 0.01 * factor[settled], rtol=0.04).mean() > 0.95


def test_prices_on_no_grid_have_no_tick_and_a_given_tick_is_kept():
    assert not trailing_ticks(bars_of(frame(5_000))).any()
    costs = [fills(penny(), tick_size=size)[FULL_MARKET_ORDER].cost_rate[-1] for size in (0, None)]
    assert costs == pytest.approx([1e-4, 0.5e-4 + 0.005 / penny()["Close"].iloc[-2]])


def test_a_limit_order_fills_on_adjusted_prices_where_it_does_on_the_quoted_ones():
    table = penny()
    quoted, adjusted = (
        fills(table.assign(**(table[PRICES] * factor).round(5)))[PATIENT_LIMIT].share[LEAD:]
        for factor in (1, 0.9371)
    )
    assert quoted.any() and (quoted == adjusted).mean() > 0.98


def with_row(table, at, **values):
    table = table.copy()
    table.loc[at, list(values)] = list(values.values())
    return table


BARS = frame(200).round(dict.fromkeys(PRICES, 2))
LAST = BARS["Close"][149]
FLAT, LOCKED = dict.fromkeys(PRICES, LAST), dict.fromkeys(PRICES, round(LAST * 1.05, 2))


@pytest.mark.parametrize(
    "table",
    [
        with_row(BARS, 150, **LOCKED, Volume=0),
        with_row(BARS, 150, **LOCKED, Volume=300),
        with_row(BARS, 150, **LOCKED).drop(columns="Volume"),
        with_row(BARS, 150, **FLAT, Volume=0),
        with_row(BARS, 150, **FLAT).drop(columns="Volume"),
        with_row(BARS, 150, **BARS.loc[149, [*PRICES, "Volume"]]),
        with_row(BARS, 150, Open=0, High=0, Low=0, Close=LAST, Volume=0),
        with_row(BARS, 150, Close=LAST, Volume=0)[["Date", "Close", "Volume"]],
    ],
)
def test_nothing_fills_on_a_bar_that_was_locked_halted_or_filled_forward(table):
    found = fills(table)
    assert not any(each.share[149] for each in found)
    assert np.flatnonzero(found[FULL_MARKET_ORDER].share == 0).tolist() == [149]


@pytest.mark.parametrize(
    "table",
    [
        BARS.drop(columns="Volume"),
        BARS.assign(Volume=BARS["Volume"] * (np.arange(200) % 3 > 0)),
        BARS[["Date", "Close"]],
        with_row(BARS, 150, Close=LAST)[["Date", "Close"]],
        BARS.assign(**dict.fromkeys(PRICES, BARS["Close"]), Volume=0),
        penny(),
    ],
)
def test_missing_volume_a_file_of_closes_and_a_coarse_tick_still_trade(table):
    assert fills(table)[FULL_MARKET_ORDER].share.all()


def test_the_close_of_a_locked_bar_is_no_fill_when_the_next_open_copies_it():
    table = with_row(with_row(BARS, 150, **LOCKED, Volume=0), 151, Open=LOCKED["Open"])
    assert np.flatnonzero(fills(table)[FULL_MARKET_ORDER].share == 0).tolist() == [149, 150]


def test_sizing_waits_out_a_halt_too():
    bars = bars_of(edgeless_market("filled_forward", 0.2, seed=1, count=600))
    market = Market.of(bars, fit_config(bars, validation_start=300), np.float64)
    config = trading({"kelly_floor": 0.1, "kelly_window": 20, "kelly_min_trades": 0})
    run = straight_through(lambda seen: 36 * (seen[:, 0] > 0) + 2, market, config, 64)
    halted = untraded(bars, np.zeros(len(bars)))[65:]
    assert halted.any() and run.resized.any()
    assert not np.diff(run.position, prepend=0)[halted].any()


@pytest.mark.parametrize(("column", "factor", "slot"), [("Low", 0.01, 0), ("High", 100, STYLES)])
def test_a_bad_wick_fills_no_limit_order(column, factor, slot):
    shares = fills(BARS)[PATIENT_LIMIT + slot].share
    at = 100 + int(shares[100:].argmin())
    invalid = with_row(BARS, at + 1, **{column: BARS[column][at + 1] * factor})
    assert shares[at] == 0 == fills(invalid)[PATIENT_LIMIT + slot].share[at]


@given(kind=st.sampled_from(sorted(KINDS)), first=st.integers(1, 100), last=st.integers(300, 399))
def test_a_fill_depends_on_no_later_bar_and_on_none_long_before(kind, first, last):
    bars = bars_of(edgeless_market(kind, KINDS[kind].strengths[1], seed=first, count=400))
    terms = fit_config(bars, validation_start=200)
    whole, part = (build_tables(each, terms).fills for each in (bars, bars[first:last]))
    np.testing.assert_allclose(part[LEAD:-1], whole[first + LEAD : last - 1], atol=1e-7)


def test_each_segment_is_annualised_by_its_own_bars():
    days, hours = pd.bdate_range("2015", periods=700), pd.date_range("2018", periods=900, freq="h")
    bars = bars_of(frame(1_600).assign(Date=[*days, *hours]))
    terms = fit_config(bars, validation_start=600)
    assert [terms.yearly(each) for each in (bars[:600], bars[800:], bars[-60:])] == pytest.approx(
        [261, 8_766, 8_766], rel=0.01
    )
    assert fit_config(bars, validation_start=600, bars_per_year=252).yearly(bars[800:]) == 252
