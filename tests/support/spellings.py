"""The same bars, written as different programs and countries would."""

import csv
import io

import numpy as np
import pandas as pd

NAMES = ["Date", "Open", "High", "Low", "Close", "Volume"]


def sample(count=40, seed=0, level=1_500.0, step="1D", start="2021-03-05"):
    rng = np.random.default_rng(seed)
    close = level * np.exp(rng.normal(0, 0.02, count).cumsum())
    opening = np.r_[level, close[:-1]] * (1 + rng.normal(0, 0.002, count))
    reach = 1 + rng.uniform(0.002, 0.01, (2, count))
    prices = [
        opening,
        np.maximum(opening, close) * reach[0],
        np.minimum(opening, close) / reach[1],
        close,
    ]
    columns = [pd.date_range(start, periods=count, freq=step), *np.round(prices, 2)]
    return pd.DataFrame(
        dict(zip(NAMES, [*columns, rng.integers(1, 9_999, count) * 1_000], strict=True))
    )


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


NUMBERS = {
    "plain": "{:.2f}".format,
    "grouped": "{:,.2f}".format,
    "decimal comma": lambda x: german(f"{x:.2f}"),
    "german": lambda x: german(f"{x:,.2f}"),
    "french": lambda x: f"{x:,.2f} €".replace(",", "\u00a0").replace(".", ","),
    "swiss": lambda x: f"CHF {x:,.2f}".replace(",", "'"),
    "dollars": "${:,.2f}".format,
    "padded": "  {:.2f} ".format,
    "exponent": "{:.10e}".format,
    "thousands": lambda x: f"{x / 1000:.5f}K",
    "formula": '="{:.2f}"'.format,
}
TIMES = {
    **{
        spelling: lambda t, spelling=spelling: t.strftime(spelling)
        for spelling in (
            "%Y-%m-%d %H:%M:%S",
            "%Y-%m-%dT%H:%M:%S.000Z",
            "%Y/%m/%d %H:%M",
            "%d.%m.%Y %H:%M",
            "%m/%d/%Y %I:%M %p",
            "%d-%b-%y %H:%M",
            "%a, %d %b %Y %H:%M:%S GMT",
            "%B %d, %Y %H:%M",
            "%Y%m%d %H%M%S",
            "%Y%m%d%H%M",
        )
    },
    "offset": lambda t: t.tz_localize("UTC").tz_convert("America/New_York").isoformat(),
    "zone": lambda t: f"{t + pd.Timedelta(hours=9):%Y%m%d %H:%M:%S} Asia/Tokyo",
    "seconds": lambda t: str(t.value // 10**9),
    "float seconds": lambda t: str(t.value / 10**9),
    "milliseconds": lambda t: str(t.value // 10**6),
    "microseconds": lambda t: str(t.value // 10**3),
    "nanoseconds": lambda t: str(t.value),
}


def rows_of(table, time=str, number=NUMBERS["plain"], names=NAMES):
    body = [[time(row[0]), *map(number, row[1:])] for row in table.itertuples(index=False)]
    return [list(names), *body] if names else body


def text_of(rows, separator=",", line_end="\n", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(rows)
    return text.getvalue()


def assert_same(bars, table):
    assert bars.time.tolist() == table["Date"].dt.as_unit("ns").astype("int64").tolist()
    for name in table.columns[1:]:
        np.testing.assert_allclose(getattr(bars, name.lower()), table[name], rtol=1e-12)
