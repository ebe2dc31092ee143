"""Reading baskets, their costs, their dates and their features from other files."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

from tests.support.baskets import closes, pin, write_files
from tests.support.markets import frame
from trials.common.errors import InputError
from trials.market.data.basket import Basket

TABLE = closes().round(6)
LONG = TABLE.stack().dropna().rename("Close").rename_axis(["Date", "Ticker"]).reset_index()
OWN = {symbol: TABLE[[symbol]].dropna().set_axis(["Close"], axis=1) for symbol in TABLE}


def sheets(path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        for symbol, table in OWN.items():
            table.to_excel(book, sheet_name=symbol)


def archive(path):
    with zipfile.ZipFile(path, "w") as packed:
        for symbol, table in OWN.items():
            packed.writestr(f"daily/{symbol}.csv", table.to_csv())


def records(table):
    return [{"date": f"{day:%F}", "close": close} for day, close in table["Close"].items()]


TWO_HEADERS = pd.concat({"Close": TABLE, "Volume": TABLE * 0}, axis=1, names=["Price", "Ticker"])
LAYOUTS = {
    "columns.csv": TABLE.to_csv,
    "columns.parquet": TABLE.to_parquet,
    "commas.csv": lambda path: TABLE.to_csv(path, sep=";", decimal=","),
    "rows.csv": lambda path: LONG.to_csv(path, index=False),
    "rows.csv.gz": lambda path: LONG.sample(frac=1, random_state=0).to_csv(path, index=False),
    "unnamed.csv": lambda path: LONG.rename(columns={"Ticker": "Ding"}).to_csv(path, index=False),
    "yfinance.csv": TWO_HEADERS.to_csv,
    "by-ticker.parquet": TWO_HEADERS.swaplevel(axis=1).to_parquet,
    "suffixes.csv": TABLE.add_suffix(".Close").join((TABLE * 0).add_suffix(".Volume")).to_csv,
    "prefixes.csv": TABLE.add_prefix("close_").to_csv,
    "units.csv": pd.concat({"USD": TABLE}, axis=1).swaplevel(axis=1).to_csv,
    "sheets.xlsx": sheets,
    "files.zip": archive,
    "tables.json": lambda path: path.write_text(
        json.dumps({s: records(t) for s, t in OWN.items()})
    ),
}


def read(folder, **keys):
    task = pin(folder, **keys)
    return task, Basket.load(task.inputs(folder, test=True)["bars"])


@pytest.mark.parametrize("name", [*LAYOUTS, "files"])
def test_every_layout_gives_the_same_basket(tmp_path, name):
    if name in LAYOUTS:
        LAYOUTS[name](tmp_path / name)
        task, basket = read(tmp_path, data=name, symbols="all")
    else:
        write_files(tmp_path / "bars", TABLE, hours=(0, 0, 0, 0))
        task, basket = read(tmp_path, data="bars/*.csv")
    assert list(basket.instruments) == list("ABCD") and basket.delisted == {"C"}
    for symbol, bars in basket.instruments.items():
        np.testing.assert_allclose(bars.close, OWN[symbol]["Close"])
        np.testing.assert_array_equal(bars.time, OWN[symbol].index.as_unit("ns").asi8)
    assert not any("Dropped" in warning for warning in task.summary.warnings)


def test_tickers_that_are_also_words_for_columns_are_instruments(tmp_path):
    TABLE.set_axis(["LOW", "C", "OPEN", "V"], axis=1).to_csv(tmp_path / "a.csv")
    assert list(read(tmp_path, data="a.csv", symbols="all")[1].instruments) == [
        "C",
        "LOW",
        "OPEN",
        "V",
    ]


def test_a_file_whose_name_looks_like_a_glob_is_still_one_instrument(tmp_path):
    frame().to_csv(tmp_path / "spy[1].csv", index=False)
    assert read(tmp_path, data="spy[1].csv")[1].alone


@pytest.fixture
def folder(tmp_path):
    TABLE.assign(NEW=TABLE["A"][-50:], EMPTY=None).to_csv(tmp_path / "wide.csv")
    LAYOUTS["rows.csv"](tmp_path / "rows.csv")
    write_files(tmp_path / "bars", TABLE)
    return tmp_path


WIDE = {"data": "wide.csv", "symbols": "all"}


def test_a_short_instrument_is_left_out_by_name(folder):
    task, basket = read(folder, **WIDE)
    assert list(basket.instruments) == list("ABCD")
    assert "fewer than 300 bars: NEW (50), EMPTY (0)." in task.summary.warnings[0]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"symbols": ["A", "NEW"]}, r"too few: NEW \(50\)"),
        ({"symbols": ["A", "NEWW"]}, "'NEWW', which task.data 'wide.csv' does not hold"),
        ({"data": "rows.csv", "symbols": None}, "set task.symbols"),
        ({"symbols": ["A", True]}, "Put quotes around"),
        ({"symbol": "A"}, "Remove one"),
        ({"fee_bps": {"A": 1, "B": 1}}, "fee_bps has no cost for C, D"),
        ({"spread_bps": {"A": -1, "default": 1}}, "task.spread_bps.A is -1"),
        ({"split": {"validation": "1990-01-01", "test": "2024-01-01"}}, "validation is 1990-01-01"),
        ({"split": {"validation": "2023-01-01", "test": "2030-01-01"}}, "test is 2030-01-01"),
        ({"split": {"validation": "2024-01-01", "test": "2023-01-01"}}, "not before"),
        ({"split": {"validation": "2021-06-01", "test": "2023-01-01"}}, "train segment"),
        ({"split": {"validation": "soon", "test": 2024}}, "task.split.validation is 'soon'"),
        ({"split": {"test": 2024}}, "task.split.validation is missing"),
        ({"refit": "often"}, "task.refit is 'often'.*5y"),
        ({"refit": "1d"}, "more than 120 windows"),
        ({"leverage": 0}, "task.leverage is 0"),
        ({"data": "nothing/*.csv"}, "matches no file"),
        ({"data": ["bars/A.csv", "bars/Z.csv"]}, "'bars/Z.csv': there is no such file"),
        ({"data": ["bars/A.csv", "wide.csv"]}, "both hold 'A'"),
        ({"data": ["wide.csv"], "symbols": None}, "Set task.symbols to all"),
        ({"features": [{"file": "vix.csv"}]}, "'vix.csv': there is no such file"),
        ({"features": [{"file": "wide.csv", "column": "Z"}]}, "'Z', but it lacks that column"),
        ({"features": [{"column": "A"}]}, "Give it a file"),
    ],
)
def test_a_mistake_is_refused_by_name(folder, keys, said):
    with pytest.raises(InputError, match=said):
        pin(folder, **WIDE | keys)


def test_an_unreadable_instrument_or_one_of_other_bars_is_refused_by_name(folder):
    broken = TABLE.astype(object)
    broken.iloc[700, 1] = "oops"
    broken.to_csv(folder / "wide.csv")
    with pytest.raises(InputError, match=r"instrument 'B'.*702 has 'oops'"):
        pin(folder, **WIDE)
    hourly = frame().assign(Date=pd.date_range("2024-01-01", periods=900, freq="h"))
    hourly.to_csv(folder / "bars/H.csv", index=False)
    with pytest.raises(InputError, match="bars of 'H' have a length of 0 days 01"):
        pin(folder, data="bars/*")


def test_costs_go_by_symbol_and_a_misspelt_one_is_pointed_out(folder):
    task = pin(folder, **WIDE, fee_bps={"a": 3, "BB": 9, "default": 2}, tick_size={"C": 0.25})
    own = task.config.each()
    assert [own[symbol].fee_bps for symbol in "ABCD"] == [3, 2, 2, 2]
    assert [own[symbol].follows_tick for symbol in "ABCD"] == [True, True, False, True]
    assert any("names BB" in warning for warning in task.summary.warnings)


def test_dates_split_all_instruments_alike_and_windows_follow_the_calendar(folder):
    split = {"validation": "2023-01-01", "test": "2023-10-01"}
    task = pin(folder, data="bars/*", split=split, refit="6mo")
    segments = task.summary.segments
    assert [segments[name].start[:10] for name in ("validation", "test")] == [
        "2023-01-02",
        "2023-10-02",
    ]
    assert [time[:10] for time in task.summary.refits] == ["2023-10-02", "2024-04-01", "2024-10-01"]
    searched = Basket.load(task.inputs(folder, test=False)["search_bars"]).instruments.values()
    assert max(bars.timestamp(-1) for bars in searched) == "2023-09-29T21:00:00Z"


@pytest.mark.parametrize(
    ("stamp", "lag", "late_at_6", "late_at_21"),
    [
        ("%F", None, 1, 1),
        ("%F 00:00:00-06:00", None, 1, 1),
        ("%FT05:00Z", None, 1, 1),
        ("%F", 0, 0, 0),
        ("%F", 3, 3, 3),
        ("%FT20:00Z", None, 1, 0),
    ],
)
def test_a_feature_from_another_file_is_joined_as_of_each_close(
    tmp_path, stamp, lag, late_at_6, late_at_21
):
    days = pd.date_range(end="2024-12-31", periods=1_100)
    write_files(
        tmp_path / "bars", TABLE[["A", "A"]].set_axis(days).set_axis(["A", "Z"], axis=1), (21, 6)
    )
    count = np.arange(1_100) - 500.0  # It need not be a price.
    pd.DataFrame({"when": days.strftime(stamp), "level": count}).to_csv(
        tmp_path / "f.csv", index=False
    )
    _, basket = read(tmp_path, data="bars/*", features=[{"file": "f.csv", "name": "f", "lag": lag}])
    for symbol, late in (("A", late_at_21), ("Z", late_at_6)):
        np.testing.assert_array_equal(
            basket.instruments[symbol].features["f"], count[: 1_100 - late]
        )


@pytest.mark.parametrize("in_utc", [False, True])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "Pacific/Auckland"])
def test_daily_bars_at_local_midnights_share_their_dates(tmp_path, zone, in_utc):
    for symbol, own in (("A", "America/New_York"), ("Z", zone)):
        local = OWN["A"].tz_localize(own)
        (local.tz_convert("UTC") if in_utc else local).to_csv(tmp_path / f"{symbol}.csv")
    _, basket = read(tmp_path, data="*.csv")
    np.testing.assert_array_equal(basket.calendar.time, TABLE.index.as_unit("ns").asi8)


@pytest.mark.parametrize(
    "names",
    [
        ["7203", "6758", "9984", "0700"],
        ["7203.T", "6758.T", "9984.T", "0700.HK"],
        ["SYM", "CODE", "X", "Y"],
    ],
)
def test_tickers_that_look_like_something_else(tmp_path, names):
    TABLE.set_axis(names, axis=1).to_csv(tmp_path / "a.csv")
    task, basket = read(tmp_path, data="a.csv", symbols="all", fee_bps={"700": 9, "default": 1})
    assert list(basket.instruments) == sorted(names)
    assert [each.fee_bps for each in task.config.instruments].count(9) == ("0700" in names)


def test_cash_and_a_row_number_are_no_instruments(tmp_path):
    count = np.arange(1.0, len(TABLE) + 1)
    TABLE.assign(cash=1.0001**count, row=count, peg=1.0).to_csv(tmp_path / "a.csv")
    task, basket = read(tmp_path, data="a.csv", symbols="all")
    assert list(basket.instruments) == list("ABCD") and "cash, row, peg" in task.summary.warnings[0]


def test_a_later_gap_changes_no_instruments_terms(tmp_path):
    gapped = TABLE.copy()
    gapped.iloc[900:925, :2] = None
    terms, split = [], {"validation": "2023-06-01", "test": "2024-01-01"}
    for table in (TABLE, gapped):
        table.to_csv(tmp_path / "a.csv")
        terms.append(pin(tmp_path, data="a.csv", symbols="all", split=split).config.instruments)
    assert terms[0] == terms[1]
