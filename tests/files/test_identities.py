"""Which rows are one instrument, and what a basket's Sharpe is when its bars overlap."""

import numpy as np
import pandas as pd
import pytest

from tests.support.baskets import closes, final_test, pin, random_policy
from trials.common.errors import InputError
from trials.market.final_test import HoldoutTest
from trials.market.io.hints import Hints
from trials.market.io.reader import read_bars

TABLE = closes().ffill().bfill().round(4).assign(B=closes(seed=4)["A"].round(4))


def rows(prices, **names):
    return prices.dropna().rename("Close").reset_index().assign(**names)


def counts(folder, table, file="a.csv", **keys):
    getattr(table, "to_" + file.partition(".")[2].replace("xlsx", "excel"))(
        folder / file, index=False
    )
    task = pin(folder, **{"data": file, "symbols": "all", **keys})
    return {each.symbol: each.bars for each in task.summary.instruments}, task


def baselines(folder, task):
    return HoldoutTest(task, final_test(folder, task), bool).figures()["baselines"]


@pytest.mark.parametrize(("gap", "factor"), [(60, 1), (60, 20), (15, 20)])
def test_a_reused_ticker_is_closed_at_its_last_price(tmp_path, gap, factor):
    old = [rows(TABLE["A"], ticker="A"), rows(TABLE["B"][:950], ticker="OLD")]
    plain = baselines(tmp_path, counts(tmp_path, pd.concat(old))[1])
    later = rows(factor * TABLE["B"][950 + gap :], ticker="OLD")
    found, task = counts(tmp_path, pd.concat([*old, later]), fee_bps={"A": 0.5, "OLD": 0.5})
    assert found == {"A": 1_100, f"OLD (to {TABLE.index[949]:%F})": 950}
    assert baselines(tmp_path, task) == plain
    assert not any("tick" in each or "jump" in each for each in task.summary.warnings)


def test_the_new_listing_keeps_the_ticker_and_gets_the_orders(tmp_path):
    table = TABLE[["A", "B"]].copy()
    table.iloc[400:500, 1] = None
    found, task = counts(tmp_path, table.reset_index(), symbols=["A", "B"])
    assert list(found.values()) == [1_100, 600, 400]
    policy = random_policy(tmp_path, task)
    for bars in (table, table[-590:]):
        assert [order.symbol for order in policy.predict(bars).orders] == ["A", "B"]


def test_a_halt_or_a_gap_in_every_instrument_parts_nothing(tmp_path):
    table = TABLE[["A", "B"]].drop(TABLE.index[200:300])
    table.iloc[600:620, 1] = None
    table.iloc[620:, 1] *= 0.3
    assert counts(tmp_path, table.reset_index())[0] == {"A": 1_000, "B": 980}


def test_a_gap_that_was_filled_in_parts_a_ticker_and_an_identifier_prevents_that(tmp_path):
    table = TABLE[["A", "B"]].copy()
    table.iloc[500:, 1] *= 20
    table.iloc[400:500, 1] = None
    assert list(counts(tmp_path, table.ffill().reset_index())[0].values()) == [1_100, 600, 500]
    long = pd.concat(rows(table[s], ticker=s, security_id=n) for n, s in enumerate("AB"))
    assert counts(tmp_path, long)[0] == {"A": 1_100, "B": 1_000}


def test_a_ticker_that_moves_on_after_the_study_keeps_its_past_and_gets_no_order(tmp_path):
    table = TABLE[["A", "B"]].copy()
    policy = random_policy(tmp_path, counts(tmp_path, table[:700].reset_index())[1])
    table.iloc[750:800, 1] = None
    reused, ended = (policy.predict(each) for each in (table, table.assign(B=table["B"][:750])))
    assert reused.table.equals(ended.table) and [order.symbol for order in reused.orders] == ["A"]


def test_one_instrument_that_comes_back_at_another_price_is_refused(tmp_path):
    rows(pd.concat([TABLE["A"][:500], 20 * TABLE["A"][600:]])).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(InputError, match="two instruments under one name"):
        pin(tmp_path, data="a.csv")
    rows(TABLE["A"]).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(InputError, match="two instruments under one name"):
        random_policy(tmp_path, pin(tmp_path, data="b.csv")).predict(tmp_path / "a.csv")


def crsp(column="PERMNO"):
    parts = [
        rows(TABLE["A"], **{column: 10001}, TICKER=["OLD"] * 500 + [""] + ["NEW"] * 599),
        rows(TABLE["B"][:500], **{column: 10002}, TICKER="BBB"),
        rows(TABLE["D"][500:], **{column: 10003}, TICKER="BBB"),
    ]
    table = pd.concat(parts, ignore_index=True).rename(columns={"Close": "PRC"})
    return table.assign(PRC=table["PRC"] * np.where(table.index % 9, 1, -1))


@pytest.mark.parametrize("column", ["PERMNO", "gvkey", "ISIN"])
def test_an_identifier_outranks_a_ticker_that_disagrees_with_it(tmp_path, column):
    assert counts(tmp_path, crsp(column))[0] == {"10001": 1_100, "10002": 500, "10003": 600}
    assert counts(tmp_path, crsp(column), symbols=[10001, 10003])[0].keys() == {"10001", "10003"}
    assert len(read_bars(crsp(column)[:1_100]).bars) == 1_100
    assert counts(tmp_path, crsp(column), symbols=["OLD", 10002])[0] == {"10002": 500, "OLD": 1_100}
    assert len(read_bars(crsp(column), hints=Hints(symbol="new")).bars) == 1_100
    with pytest.raises(InputError, match=f"'BBB' has been the TICKER of .* by their {column}"):
        read_bars(crsp(column), hints=Hints(symbol="BBB"))
    with pytest.raises(InputError, match="'BBB' has been the TICKER"):
        counts(tmp_path, crsp(column), symbols=["NEW", "BBB"])


def test_tickers_stay_the_names_where_the_identifier_agrees(tmp_path):
    table = pd.concat(rows(TABLE[s], isin=f"US{n}", ticker=s) for n, s in enumerate("AB"))
    assert list(counts(tmp_path, table)[0]) == ["A", "B"]
    table = table.assign(cusip=np.arange(len(table)) // 900, permno=(table["ticker"] == "B") + 1)
    assert counts(tmp_path, table)[0] == {"1": 1_100, "2": 1_100}


@pytest.mark.parametrize("file", ["a.csv", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize("names", [("NA", "NAT"), ("NAN", "NULL"), ("BCPC", "BCpC")])
def test_tickers_that_look_missing_or_differ_by_case_alone(tmp_path, names, file):
    table = TABLE[["A", "B"]][:700].set_axis(names, axis=1)
    long = pd.concat(rows(table[name], ticker=name) for name in names)
    for layout in (table.reset_index(), long):
        found, task = counts(tmp_path, layout, file, fee_bps={names[0]: 9, "default": 1})
        assert found == dict.fromkeys(names, 700)
        assert [each.fee_bps for each in task.config.instruments] == [9, 1]
    for name in names:
        assert read_bars(long, hints=Hints(symbol=name)).bars.close[0] == table[name].iloc[0]
    with pytest.raises(InputError, match="several instruments"):
        read_bars(long)


def test_case_decides_which_instrument_a_position_or_a_symbol_means(tmp_path):
    table = TABLE[["A", "B"]].set_axis(["BCPC", "BCpC"], axis=1)
    policy = random_policy(tmp_path, counts(tmp_path, table.reset_index())[1])
    orders = policy.predict(table, positions={"BCpC": 0.2}).orders
    assert [(order.symbol, order.position) for order in orders] == [("BCPC", 0), ("BCpC", 0.2)]
    assert [order.symbol for order in policy.predict(table[["BCpC"]]).orders] == ["BCpC"]
    with pytest.raises(InputError, match="'BCPC', which is not among"):
        policy.predict(table[["BCpC"]], positions={"BCPC": 0.2})
    with pytest.raises(InputError, match="'bcpc' could be any of"):
        counts(tmp_path, table.reset_index(), symbols=["bcpc"])


@pytest.mark.parametrize(
    ("step", "bar", "offsets"),
    [("30min", 2, [1]), ("1min", 5, [1, 3]), ("12h", 2, [1]), ("1D", 7, [3])],
)
def test_stamps_that_are_offset_do_not_inflate_a_sharpe(tmp_path, step, bar, offsets):
    times = pd.date_range("1950-01-01", periods=3_000 * bar, freq=step, name="time")
    path = pd.Series(
        np.random.default_rng(0).normal(3e-4 / bar, 2e-3 / bar**0.5, len(times)), times
    )
    close, found = np.exp(path.cumsum()).rename("close"), []
    for firsts in ([0] * len(offsets), offsets):
        for name, first in enumerate([0, *firsts]):
            close[first::bar].to_csv(tmp_path / f"{name}.csv")
        task = pin(tmp_path, data="*.csv", split=[0.2, 0.1, 0.7], tick_size=0)
        found.append(baselines(tmp_path, task)["buy_and_hold"])
    assert found[1] == pytest.approx(found[0], rel=0.06)


@pytest.mark.parametrize(
    ("starts", "ends"),
    [("W-MON", pd.offsets.Day(6)), ("MS", pd.offsets.MonthEnd()), ("h", pd.offsets.Second(3_599))],
)
def test_nor_do_stamps_at_the_start_and_at_the_end_of_one_bar(tmp_path, starts, ends):
    times = pd.date_range("1900-01-01", periods=1_400, freq=starts, name="time")
    close, found = np.exp(np.random.default_rng(0).normal(2e-3, 0.02, len(times)).cumsum()), []
    for other in (times, times + ends):
        for name, index in enumerate((times, other)):
            pd.Series(close, index, name="close").to_csv(tmp_path / f"{name}.csv")
        task = pin(tmp_path, data="*.csv", split=[0.3, 0.1, 0.6], tick_size=0)
        found.append(baselines(tmp_path, task)["buy_and_hold"])
    assert found[1] == pytest.approx(found[0], rel=0.06)


@pytest.mark.parametrize("kept", [1, 2])
def test_a_file_that_ends_within_its_last_close_is_refused(tmp_path, kept):
    head, _, close = (500 + rows(TABLE["A"]).set_index("Date") / 9).to_csv().strip().rpartition(",")
    (path := tmp_path / "a.csv").write_text(f"{head},{close}")
    assert len(read_bars(path).bars) == 1_100
    path.write_text(f"{head},{close[:kept]}")
    with pytest.raises(InputError, match="half written"):
        read_bars(path)
