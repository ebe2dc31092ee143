"""Reads what an exported policy is given: fresh bars, features' files and the positions held."""

import csv
import glob
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from trials.bars.basket import ALONE, Basket
from trials.bars.basket_reader import Source, listing, read_basket
from trials.bars.hints import Hints
from trials.bars.reader import is_pinned, read_bars
from trials.bars.reading.table import Bounds
from trials.bars.symbols import find_symbol
from trials.errors import InputError, shown, suggestion
from trials.files import files_matching, symbol_of
from trials.tasks.market.sources import read_feature, with_features
from trials.tasks.market.spec import JoinedFeature
from trials.tasks.market.terms import MarketTerms

Table: TypeAlias = pd.DataFrame | str | Path
BarSource: TypeAlias = Table | Sequence[str | Path] | Mapping[str, Table]
"""A basket may also come as a folder, a pattern, a list of files, or tables by their symbols."""

_BAR_LENGTH_TOLERANCE = 1.5


def read_fresh(
    given: BarSource,
    terms: MarketTerms,
    hints: Hints,
    joined: Sequence[JoinedFeature],
    feature_files: Mapping[str, Table],
    history_bars: int,
) -> tuple[Basket, list[str]]:
    """Reads bars as the study read its own, and returns them with any warnings."""
    sources = _sources(given)
    first, titles = sources[0].content, [each.title for each in joined]
    for name in feature_files.keys() - set(titles):
        raise InputError(
            f"The policy takes no feature {shown(name)} from a file. {suggestion(name, titles)}"
        )
    joined = () if isinstance(first, Path) and is_pinned(first) else joined
    own = [each.name for each in terms.features if not (joined and each.name in titles)]
    if terms.instruments:
        symbols = [each.symbol for each in terms.instruments]
        many = read_basket(
            sources, symbols, features=own, adjusted=terms.adjusted, hints=hints, strict=False
        )
        basket, warnings = many.basket, many.warnings
    elif len(sources) > 1:
        raise InputError(f"The policy trades one instrument, and was given {len(sources)} files.")
    else:
        one = read_bars(first, features=own, adjusted=terms.adjusted, hints=hints)
        basket, warnings = Basket({ALONE: one.bars}), list(one.warnings)
    series = [
        read_feature(each, _feature_source(each, feature_files, sources, terms), Bounds())
        for each in joined
    ]
    basket, notes = with_features(basket, series, 2)
    _check_fit(basket, terms, history_bars)
    return basket, warnings + notes


def _content(table: Table) -> Path | pd.DataFrame:
    return table if isinstance(table, pd.DataFrame) else Path(table)


def _sources(given: BarSource) -> list[Source]:
    if isinstance(given, pd.DataFrame):
        return [Source(given, "bars", "the DataFrame")]
    if isinstance(given, Mapping):
        found = [Source(_content(table), name, name) for name, table in given.items()]
    else:
        paths = [given] if isinstance(given, str | Path) else given
        files = dict.fromkeys(file for path in paths for file in _files(Path(path)))
        found = [Source(file, symbol_of(file.name), str(file)) for file in files]
    if not found:
        raise InputError(f"The bars are {shown(str(given), 200)}, which names no file. Check it.")
    return found


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return [path / name for name in files_matching("*", path)]
    if glob.has_magic(str(path)) and not path.exists():
        return [Path(name) for name in files_matching(str(path), Path())]
    return [path]


def _feature_source(
    feature: JoinedFeature, files: Mapping[str, Table], sources: list[Source], terms: MarketTerms
) -> Path | pd.DataFrame:
    """Takes the file that is given, or one of the same name beside the bars, or the study's."""
    if feature.title in files:
        return _content(files[feature.title])
    studied = Path(feature.file or "")
    bars = [each.content for each in sources if isinstance(each.content, Path)]
    traded = {each.symbol for each in terms.instruments} or {sources[0].name}
    # A feature's file may share its name with the file of bars itself.
    beside = [path.with_name(studied.name) for path in bars[:1] if feature.file]
    beside = [path for path in beside if path not in bars or symbol_of(path.name) not in traded]
    if found := next((path for path in (*beside, studied) if path.is_file()), None):
        return found
    raise InputError(
        f"The policy needs the feature {shown(feature.title)}, which its study read from "
        f"{feature.file or feature.dataset}. Name its file with --feature {feature.title}=FILE."
    )


def _check_fit(basket: Basket, terms: MarketTerms, history_bars: int) -> None:
    longest = max(basket.instruments.values(), key=len)
    if len(longest) <= terms.lookback:
        raise InputError(
            f"There are only {len(longest)} bars, and the policy looks back over "
            f"{terms.lookback}. Give it at least {history_bars} bars."
        )
    if abs(math.log(longest.bar_seconds / terms.bar_seconds)) > math.log(_BAR_LENGTH_TOLERANCE):
        given, own = (pd.Timedelta(seconds=each.bar_seconds) for each in (longest, terms))
        raise InputError(
            f"The bar length is {given}, but the policy was trained on bars of {own}. "
            "Give it bars of that length."
        )


def read_positions(given: Mapping[str, float] | str | Path, basket: Basket) -> dict[str, float]:
    """Checks the positions held, which come by symbol or as a CSV file of `symbol,position`."""
    held: dict[str, float] = {}
    for symbol, text in given.items() if isinstance(given, Mapping) else _rows(Path(given)):
        try:
            position = float(text)
        except (TypeError, ValueError):
            position = math.nan
        if not math.isfinite(position):
            which = f"The position in {shown(symbol)}" if symbol else "position"
            raise InputError(f"{which} is {shown(text)}. Give a multiple of equity, such as -0.5.")
        if (name := find_symbol(symbol, basket.instruments)) in held:
            raise InputError(f"The positions name {shown(symbol)} twice. Add its rows up.")
        if name is not None:
            held[name] = position
        elif position:
            raise InputError(
                f"The positions hold {shown(symbol)}, which is not among the policy's instruments "
                f"in these bars: {listing(basket.instruments)}. Add its bars, or leave it out."
            )
    return held


def _rows(path: Path) -> list[tuple[str, str]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        separator = max(",;\t", key=text.partition("\n")[0].count)
        header, *rows = list(csv.reader(text.splitlines(), delimiter=separator)) or [[]]
    except (OSError, UnicodeError, csv.Error) as error:
        why = getattr(error, "strerror", None) or "it is not CSV in UTF-8"
        raise InputError(f"--positions is {str(path)!r}, which cannot be read: {why}.") from None
    names = [name.strip().lower() for name in header]
    if not {"symbol", "position"} <= set(names):
        raise InputError(
            f"--positions {str(path)!r} has the columns {shown(header, 200)}. Give it the columns "
            "symbol and position."
        )
    if long := next((row for row in rows if any(map(str.strip, row[len(names) :]))), None):
        raise InputError(
            f"--positions {str(path)!r} has the row {shown(long)}, with more fields than its "
            "header. Write numbers with a decimal point."
        )
    records = [dict(zip(names, row, strict=False)) for row in rows if any(map(str.strip, row))]
    # An apostrophe is how our own CSV keeps a spreadsheet from running a symbol.
    return [(r.get("symbol", "").strip().lstrip("'"), r.get("position", "")) for r in records]
