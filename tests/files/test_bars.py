import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from tests.support.spellings import assert_same, rows_of, sample, text_of
from trials.common.errors import InputError
from trials.market.env.config import infer_tick_size
from trials.market.io.builtin import BUILTIN
from trials.market.io.hints import Hints
from trials.market.io.reader import read_bars
from trials.market.io.table import Bounds


def read(tmp_path, text, **options):
    (path := tmp_path / "bars.csv").write_text(text)
    return read_bars(path, **options)


def test_the_built_in_datasets():
    nasdaq, planted = (read_bars(BUILTIN[name]()).bars for name in ("nasdaq", "planted"))
    assert (len(nasdaq), nasdaq.timestamp(0), nasdaq.timestamp(-1)) == (
        5_031,
        "1999-01-04T00:00:00Z",
        "2018-12-31T00:00:00Z",
    )
    assert nasdaq.bars_per_year == pytest.approx(252, abs=1)
    assert infer_tick_size(nasdaq) == 0.01
    assert np.corrcoef(planted.returns[1:], planted.returns[:-1])[0, 1] == pytest.approx(
        0.2, abs=0.03
    )


def test_a_close_alone_newest_first_with_a_gap(tmp_path):
    reading = read(
        tmp_path, "date,close\n2024-01-05,9\n2024-01-04,\n2024-01-03,12\n2024-01-02,10\n"
    )
    bars = reading.bars
    assert [each.tolist() for each in (bars.open, bars.high, bars.low, bars.close)] == [
        [10, 10, 12],
        [10, 12, 12],
        [10, 10, 9],
        [10, 12, 9],
    ]
    assert "line 3" in reading.warnings[0]


def test_features_drop_leading_blanks_and_fill_only_forward(tmp_path):
    text = "Date,Close,VIX\n2024-01-01,1,\n2024-01-02,2,20\n2024-01-03,3,\n2024-01-04,4,30\n"
    bars = read(tmp_path, text, features=["vix"]).bars
    assert (bars.close.tolist(), bars.features["vix"].tolist()) == ([2, 3, 4], [20, 20, 30])


def test_a_split_is_warned_about_unless_prices_are_adjusted():
    table = sample(900).assign(**{"Adj Close": lambda t: t["Close"]})
    expected = table["High"].to_numpy(copy=True)
    table.loc[:400, ["Open", "High", "Low", "Close"]] *= 2
    assert "task.adjusted" in read_bars(table).warnings[0]
    adjusted = read_bars(table, adjusted=True)
    assert not adjusted.warnings
    np.testing.assert_allclose(adjusted.bars.high, expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("Some words,and more\n", "no row of it has a time and a price"),
        ("Date,A,B\n2024-01-01,1,2\n2024-01-02,1,2\n", "task.columns"),
        ("Date,Close\n2024-01-01,1\n2024-01-02,one\n", "line 3 has 'one' under Close"),
        ("Date,Close\n2024-01-01,1\n2024-01-02,0\n", "line 3 has '0' under Close.*task.columns"),
        ("Date,Close\n2024-01-01,1\n\n2024-01-02,(3.5)\n", "line 4 .* above zero"),
        ("Date,Close\n2024-01-01,1\n2024-01-01,2\n", "line 3 is a second, different bar.*line 2"),
        ("Date,Close\n2024-01-01,1\nsoon,2\n2024-01-03,1\n", "line 3 has 'soon' under Date"),
        ("Date,Close\n2024-01-01,1\n2024-01-02,1\n2024-13-45,2\n", "line 4 has '2024-13-45'"),
        ("Date,Close\n13/01/2024,1\n14/01/2024,1\n01/15/2024,2\n", "line 4 .*task.date_format"),
        ("Date,Close\n2024-01-01,1,5\n2024-01-02,1,7\n", "quote numbers that hold a comma"),
        ("Date,Close,Volume\nQ1,1,900000000\nQ2,2,700000000\nQ3,2,800000000\n", "'Q1' under Date"),
        ("Id,Date,Close,Volume\n2024-01-01,1,5\n2024-01-02,1,7\n", "header has 4 fields"),
        ("Date,Close\n2024-01-01,9\n2024-01-02,1,005\n2024-01-03,9\n", "line 3 has 3 fields"),
        (
            'Date,Close,Note\n2024-01-01,1,\n2024-01-02,1,"a\n2024-01-03,1,\n',
            "line 3 opens a quote",
        ),
        ("Date,Close,Volume\n2024-01-01,10,5\n2024-01-02,11,5\n2024-01-03,1", "half written"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, text)


TWO = "Date,Ticker,Close\n2024-01-02,A,1\n2024-01-02,B,5\n2024-01-03,A,2\n2024-01-03,B,6\n"
WIDE = (
    "Price,Close,Close,Open,Open\nTicker,A,B,A,B\nDate,,,,\n2024-01-02,1,5,1,4\n"
    "2024-01-03,2,6,1,4\n"
)
AUTUMN = "Time,Close\n2023-11-05 01:30,5\n2023-11-05 01:30,6\n"


@pytest.mark.parametrize(
    ("text", "words", "hints", "first"),
    [
        (
            "Date,Close\n02/01/2024,5\n03/01/2024,6\n",
            "line 2 .*task.date_format",
            {"date_format": "%d/%m/%Y"},
            "2024-01-02T00",
        ),
        (
            "Date,Close\n02/01/2024,5\n03/01/2024,6\n",
            "day or the month",
            {"date_format": "MM/DD/YYYY"},
            "2024-02-01T00",
        ),
        (
            "Date,Close\nTue Jan  2 09:00:00 2024,5\nWed Jan  3 09:00:00 2024,6\n",
            "task.date_format",
            {"date_format": "%a %b %d %H:%M:%S %Y"},
            "2024-01-02T09",
        ),
        (TWO, "line 3 .*several instruments: .*task.symbol", {"symbol": "b"}, "2024-01-02T00"),
        (WIDE, "task.symbol", {"symbol": "B"}, "2024-01-02T00"),
        (
            "Date,A,B\n2024-01-02,1,5\n2024-01-03,2,6\n",
            "task.symbol",
            {"symbol": "B"},
            "2024-01-02T00",
        ),
        (
            "Date,BidClose,AskClose\n2024-01-02,4,5\n2024-01-03,5,6\n",
            "task.columns",
            {"columns": {"close": "askclose"}},
            "2024-01-02T00",
        ),
        (
            "Date,Open,Close\n2024-01-02,-1,5\n2024-01-03,-1,6\n",
            "line 2 .*task.columns",
            {"columns": {"open": "none"}},
            "2024-01-02T00",
        ),
        (AUTUMN, "line 3 .*task.timezone", {"timezone": "America/New_York"}, "2023-11-05T05"),
        (
            "Time,Close\n2024-01-02 09:00 CST,5\n2024-01-02 10:00 CST,6\n",
            "line 2 .*task.timezone",
            {"timezone": "Asia/Shanghai"},
            "2024-01-02T01",
        ),
        (
            'Date,Close\n2024-01-02,"5,000"\n2024-01-03,"6,000"\n',
            "line 2 .*task.decimal",
            {"decimal": ","},
            "2024-01-02T00",
        ),
    ],
)
def test_what_is_ambiguous_is_refused_until_a_setting_settles_it(
    tmp_path, text, words, hints, first
):
    with pytest.raises(InputError, match=words):
        read(tmp_path, text)
    bars = read(tmp_path, text, hints=Hints(**hints)).bars
    assert (bars.close.tolist(), bars.timestamp(0)[:13]) == ([5, 6], first)


PRICES = ["Open", "High", "Low", "Close"]
TROUBLES = {
    "long gap": lambda t: t.drop(index=range(100, 130)),
    "split-sized jump": lambda t: t.assign(
        **{p: t[p] / np.where(t.index > 99, 2, 1) for p in PRICES}
    ),
    "high is below the low": lambda t: t.assign(High=t["Low"], Low=t["High"]),
    "close is outside its bar": lambda t: t.assign(Close=t["Close"] * 0.9),
    "stale": lambda t: t.assign(
        **{p: t[p].mask(t.index.isin(range(100, 108))).ffill() for p in PRICES}
    ),
    "merely copies the last close": lambda t: t.assign(Open=t["Close"].shift()),
    "Dropped 1 row seen before": lambda t: pd.concat([t, t[-1:]]),
    "tomorrow seems to know the future": lambda t: t.assign(tomorrow=t["Close"].shift(-1)),
    "label seems to know the future": lambda t: t.assign(label=t["Close"].diff(-3) < 0),
}


@pytest.mark.parametrize("words", TROUBLES)
def test_each_trouble_gets_its_warning_and_sound_bars_get_none(words):
    sound = sample(300).assign(past=lambda t: t["Close"].pct_change(), level=lambda t: t["Close"])
    assert not read_bars(sound, screen=True).warnings
    assert any(words in each for each in read_bars(TROUBLES[words](sound), screen=True).warnings)


def test_a_file_or_an_archive_past_a_limit_is_refused(tmp_path):
    text = text_of(rows_of(sample(200))).encode()
    (tmp_path / "csv").write_bytes(text)
    (tmp_path / "gzip").write_bytes(gzip.compress(text))
    with zipfile.ZipFile(tmp_path / "zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bars.csv", text)
    sample(200).to_parquet(tmp_path / "parquet")
    for name in ("csv", "gzip", "zip", "parquet"):
        assert_same(read_bars(tmp_path / name, bounds=Bounds(30_000, 200)).bars, sample(200))
        for bounds, words in (
            (Bounds(bytes=8_000), "dataset_bytes"),
            (Bounds(bars=199), "dataset_bars"),
        ):
            with pytest.raises(InputError, match=words):
                read_bars(tmp_path / name, bounds=bounds)
