import numpy as np
import pytest

from tests.support.markets import frame
from trials.bars.builtin import BUILTIN
from trials.bars.reader import read_bars
from trials.bars.terms import infer_tick_size
from trials.errors import InputError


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
    table = frame().assign(**{"Adj Close": lambda t: t["Close"]})
    expected = table["High"].to_numpy(copy=True)
    table.loc[:400, ["Open", "High", "Low", "Close"]] *= 2
    assert "task.adjusted" in read_bars(table).warnings[0]
    adjusted = read_bars(table, adjusted=True)
    assert not adjusted.warnings
    np.testing.assert_allclose(adjusted.bars.high, expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not readable as CSV"),
        ("Date,Last\n2024-01-01,1\n", "column named Close"),
        ("Date,Close\n2024-01-01,1\n2024-01-02,one\n", "line 3 has 'one' under Close"),
        ("Date,Close\n2024-01-01,1\n2024-01-02,0\n", "line 3 has 0 under Close"),
        ("Date,Close\n2024-01-01,1\n2024-01-01,2\n", "line 3 is a second, different bar"),
        ("Date,Close\n2024-01-01,1\nsoon,2\n", "line 3 has 'soon' under Date"),
        ("Date,Close\n01/02/2024,1\n01/03/2024,2\n", "day or the month first"),
        ("Date,Close,Volume\n2024-01-01,10,5\n2024-01-02,11,5\n2024-01-03,1", "half written"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, text)


@pytest.mark.parametrize("limit", [{"max_bytes": 20}, {"max_bars": 1}])
def test_a_file_past_a_limit_is_refused(tmp_path, limit):
    with pytest.raises(InputError, match="limit"):
        read(tmp_path, "Date,Close\n2024-01-01,1\n2024-01-02,2\n", **limit)
