"""However bars are saved, they are read as the same bars."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.spellings import NAMES, NUMBERS, TIMES, assert_same, rows_of, sample, text_of
from trials.common.errors import InputError
from trials.market.io.hints import Hints
from trials.market.io.reader import read_bars

BARS, HOURLY = sample(), sample(step="7h30min")
HEADER, *BODY = rows_of(BARS)
PLAIN = text_of([HEADER, *BODY]).encode()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("bars") / "no-extension"

    def reading(content, **options):
        content = text_of(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_bars(path, **options)

    return reading


def test_real_exports_give_the_expected_bars(outside_data):
    expectations = json.loads((outside_data / "bar-files/expected.json").read_text())
    assert len(expectations) == 11
    for expected in expectations:
        bars = read_bars(outside_data / "bar-files" / expected["file"]).bars
        found = len(bars), bars.timestamp(0), bars.timestamp(-1), bars.close[0], bars.close[-1]
        assert found == tuple(
            expected[k] for k in ("bars", "first", "last", "first_close", "last_close")
        )


@settings(max_examples=120)
@given(
    table=st.builds(
        sample,
        count=st.integers(60, 90),
        seed=st.integers(0, 999),
        level=st.sampled_from([12.0, 980.0, 54_000.0, 2e6]),
        step=st.sampled_from(["1D", "B", "13h", "7D"]),
        start=st.sampled_from(["1999-11-20", "2021-01-01"]),
    ),
    time=st.sampled_from(list(TIMES)),
    number=st.sampled_from(list(NUMBERS)),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.permutations(range(6)),
    newest_first=st.booleans(),
    above=st.sampled_from([[], [["Kurse für ACME"], []], [["Exported", "2024-05-17", "3"]]]),
    below=st.sampled_from([[], [[], ["Source: a broker"]]]),
)
def test_any_table_survives_any_spelling(
    read,
    table,
    time,
    number,
    separator,
    line_end,
    encoding,
    quoting,
    order,
    newest_first,
    above,
    below,
):
    header, *body = (
        [row[at] for at in order] for row in rows_of(table, TIMES[time], NUMBERS[number])
    )
    rows = [*above, header, *(body[::-1] if newest_first else body), *below]
    assert_same(read(text_of(rows, separator, line_end, quoting).encode(encoding)).bars, table)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (["<DATE>", "<OPEN>", "<HIGH>", "<LOW>", "<CLOSE>", "<VOL>"], "utf-8"),
        (["timestamp", "1. open", "2. high", "3. low", "4. close", "5. volume"], "utf-8"),
        (["Index", "SPY.Open", "SPY.High", "SPY.Low", "SPY.Close", "SPY.Volume"], "utf-8"),
        (["", "openPrice", "HIGHPRICE", "Low (USD)", "PX_LAST", "Total Volume"], "utf-8"),
        (["Day", "Open", "Day High", "Day Low", "Close", "Volume"], "utf-8"),
        (["t", "o", "h", "l", "c", "v"], "utf-8"),
        (["Datum", "Eröffnung", "Hoch", "Tief", "Schluss", "Stücke"], "cp1252"),
        (["Fecha", "Apertura", "Máximo", "Mínimo", "Último", "Vol."], "cp1252"),
        (["Дата", "Откр.", "Макс.", "Мин.", "Цена", "Объём"], "cp1251"),
        (["日期", "开盘价", "最高价", "最低价", "收盘价", "成交量"], "gb18030"),
        (["日付", "始値", "高値", "安値", "終値", "出来高"], "cp932"),
    ],
)
def test_columns_are_known_by_name(read, names, encoding):
    reading = read(text_of([names, *BODY]).encode(encoding))
    assert_same(reading.bars, BARS)
    assert not reading.warnings


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (["Date", "Ouverture", "Plus haut", "Plus bas", "Clôture", "Volume"], "mac_roman"),
        (["날짜", "시가", "고가", "저가", "종가", "거래량"], "cp949"),
    ],
)
def test_another_code_page_asks_for_the_encoding_and_is_read_with_it(read, names, encoding):
    content = text_of([names, *BODY]).encode(encoding)
    assert "set task.encoding" in read(content).warnings[-1]
    with pytest.raises(InputError, match=r"set task\.encoding"):
        read(content, hints=Hints(columns={"close": names[4]}))
    reading = read(content, hints=Hints(encoding=encoding))
    assert_same(reading.bars, BARS)
    assert not reading.warnings


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4, 5), (0, 3, 2, 1, 4, 5), (0, 4, 1, 2, 3, 5)])
@pytest.mark.parametrize(
    "header",
    [
        [],
        [["Date", "Open", "Topp", "Botn", "Close", "Omsetning"]],
        [["Päivä", "Avaus", "Ylin", "Alin", "Päätös", "Vaihto"]],
    ],
)
def test_columns_without_known_names_are_told_by_their_values(read, order, header):
    reading = read([[row[at] for at in order] for row in (*header, *BODY[::-1])])
    assert_same(reading.bars, BARS)
    assert "told by their values" in reading.warnings[0]


LAYOUTS = {
    "comments": [
        ["# ACME, daily"],
        ["# Close is unadjusted"],
        HEADER,
        *BODY[:9],
        ["# halt"],
        *BODY[9:],
    ],
    "three header rows": [
        ["Price", *NAMES[1:]],
        ["Ticker", *["7203"] * 5],
        ["Date", *[""] * 5],
        *BODY,
    ],
    "units": [HEADER, ["", "USD", "USD", "USD", "USD", "shares"], *BODY],
    "totals": [HEADER, *BODY, [], ["Average", "1", "2", "3", "4", "5"], ["Printed 2024-01-31"]],
    "holidays": [HEADER, ["2021-03-03", *["null"] * 5], ["2021-03-04", "Market closed"], *BODY],
    "empty rows": [HEADER, [], *BODY[:9], [""] * 6, [], *BODY[9:], [""] * 6],
    "two files joined": [HEADER, *BODY[:25], HEADER, *BODY[20:]],
    "shuffled": [HEADER, *BODY[1::2], *BODY[::2]],
    "row numbers": [["", *HEADER], *([at, *row] for at, row in enumerate(BODY))],
    "trailing separator": [HEADER, *([*row, ""] for row in BODY)],
    "decoys": [
        ["Prev Close", "Open Interest", *HEADER, "Close % Chg"],
        *(["7", "8", *r, "1%"] for r in BODY),
    ],
    "excel days": rows_of(BARS, lambda t: str((t - pd.Timestamp("1899-12-30")).days)),
    "offsets": rows_of(BARS, TIMES["offset"], "{:.10g}".format),
    "compact": rows_of(BARS, lambda t: f"{t:%Y%m%d}"),
    "two-digit years": rows_of(BARS, lambda t: f"{t:%d/%m/%y}"),
    "german months": rows_of(
        BARS, lambda t: f"{t.day}. {'März' if t.month == 3 else 'Apr.'} {t.year}"
    ),
    "chinese": rows_of(BARS, lambda t: f"{t.year}年{t.month}月{t.day}日"),
    "year, month, day": [
        ["Year", "Month", "Day", *NAMES[1:]],
        *([*r[0][:10].split("-"), *r[1:]] for r in BODY),
    ],
    "millions": [HEADER, *([*row[:5], f"{float(row[5]) / 1e6:.3f}M"] for row in BODY)],
    "spaces": "\n".join("   ".join(row) for row in rows_of(BARS, lambda t: f"{t:%Y-%m-%d}")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(read, layout):
    assert_same(read(LAYOUTS[layout]).bars, BARS)


@pytest.mark.parametrize("names", [["Date", "Time", *NAMES[1:]], None])
@pytest.mark.parametrize(
    "clock",
    [lambda t: f"{t:%H:%M}", lambda t: f"{t:%I:%M:%S %p}", lambda t: str(int(f"{t:%H%M%S}"))],
)
def test_a_date_and_a_clock_in_two_columns(read, names, clock):
    rows = rows_of(HOURLY, lambda t: t, names=None)
    body = [[f"{t:%Y.%m.%d}", clock(t), *rest] for t, *rest in rows]
    assert_same(read([names, *body] if names else body).bars, HOURLY)


def test_a_close_alone_under_any_name(read):
    assert_same(
        read([["DATE", "DCOILWTICO"], *([r[0], r[4]] for r in BODY)]).bars, BARS[["Date", "Close"]]
    )


def written(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("README.txt", "About these bars")
        archive.writestr("__MACOSX/._bars.csv", "\0")
        archive.writestr("export/bars.csv", PLAIN)


def workbook(buffer):
    with pd.ExcelWriter(buffer, engine="openpyxl") as book:
        pd.DataFrame([["Made on", "2024-01-31", 3]]).to_excel(book, sheet_name="About")
        HOURLY.to_excel(book, sheet_name="Bars", startrow=3, startcol=1, index=False)


INDEXED = HOURLY.set_index("Date")
EPOCHS = HOURLY.assign(Date=HOURLY["Date"].dt.as_unit("ms").astype("int64"))
FORMATS = {
    "gzip": (gzip.compress(PLAIN), BARS),
    "bzip2": (bz2.compress(PLAIN), BARS),
    "xz": (lzma.compress(PLAIN), BARS),
    "zip": (written(zipped), BARS),
    "xlsx": (written(workbook), HOURLY),
    "parquet": (written(INDEXED.tz_localize("UTC").tz_convert("Asia/Tokyo").to_parquet), HOURLY),
    "parquet of epochs": (written(EPOCHS.to_parquet), HOURLY),
    "feather": (written(HOURLY.to_feather), HOURLY),
    "json rows": (json.dumps(EPOCHS.astype(object).to_numpy().tolist()), HOURLY),
    "json lines": (EPOCHS.to_json(orient="records", lines=True), HOURLY),
    "json from an api": (
        json.dumps({"ok": True, "result": {"bars": EPOCHS.to_dict("records")}}),
        HOURLY,
    ),
    "json lists": (json.dumps(EPOCHS.to_dict("list")), HOURLY),
    **{
        f"json {orient}": (table.to_json(orient=orient, date_format="iso"), HOURLY)
        for orient, table in (
            ("records", HOURLY),
            ("split", INDEXED),
            ("index", INDEXED),
            ("columns", INDEXED),
            ("table", INDEXED),
        )
    },
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats_are_told_by_their_bytes(read, name):
    content, table = FORMATS[name]
    assert_same(read(content).bars, table)


@pytest.mark.parametrize(
    "frame",
    [
        HOURLY,
        INDEXED,
        EPOCHS,
        HOURLY.astype(object),
        HOURLY.astype(str),
        pd.concat({"ACME": INDEXED}, axis=1),
    ],
)
def test_dataframes(frame):
    assert_same(read_bars(frame).bars, HOURLY)


@settings(max_examples=250)
@given(
    name=st.sampled_from(["csv", "csv", "csv", *FORMATS]),
    edits=st.lists(
        st.tuples(
            st.fractions(0, 1, max_denominator=5_000), st.integers(0, 30), st.binary(max_size=4)
        ),
        min_size=1,
        max_size=4,
    ),
    kept=st.one_of(st.just(1), st.fractions(0, 1, max_denominator=5_000)),
)
def test_mangled_bytes_give_sound_bars_or_a_clear_error(read, name, edits, kept):
    content = FORMATS.get(name, [PLAIN])[0]
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for share, length, replacement in edits:
        at = int(share * len(content))
        content[at : at + length] = replacement
    try:
        bars = read(bytes(content[: int(kept * len(content))]), screen=True).bars
    except InputError as error:
        assert "no-extension: " in str(error) and len(str(error)) < 700
    else:
        assert (bars.time[1:] > bars.time[:-1]).all() and (bars.close > 0).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_path_of_large_files_reads_each_layout_alike(read, layout, monkeypatch):
    plain = read(LAYOUTS[layout])
    monkeypatch.setattr("trials.market.io.delimited.TYPED_FROM_ROWS", 0)
    fast = read(LAYOUTS[layout])
    assert (fast.bars.content_hash(), fast.warnings) == (plain.bars.content_hash(), plain.warnings)
