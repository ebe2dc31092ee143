"""Reads what an exported policy is given: fresh bars, and features' files."""

import glob
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from trials.common.errors import InputError, shown, suggestion
from trials.common.files import files_matching, symbol_of
from trials.market.data.basket import ALONE, Basket
from trials.market.data.symbols import check_one_listing, ticker_of
from trials.market.env.config import MarketConfig
from trials.market.io.basket_reader import Source, listing, read_basket
from trials.market.io.hints import Hints
from trials.market.io.reader import is_snapshot, read_bars
from trials.market.io.table import Bounds
from trials.market.sources import read_feature, with_features
from trials.market.spec import JoinedFeature

Table: TypeAlias = pd.DataFrame | str | Path
BarSource: TypeAlias = Table | Sequence[str | Path] | Mapping[str, Table]
"""A basket may also come as a folder, a pattern, a list of files, or tables by their symbols."""

_BAR_LENGTH_TOLERANCE = 1.5


def read_fresh(
    given: BarSource,
    config: MarketConfig,
    hints: Hints,
    joined: Sequence[JoinedFeature],
    feature_files: Mapping[str, Table],
    history_bars: int,
    ends: Mapping[str, int],
) -> tuple[Basket, list[str]]:
    """Reads bars as the study read its own, and returns them with any warnings.

    `ends` has the time of each instrument's last bar in the study.
    """
    sources = sources_of(given)
    first, titles = sources[0].content, [each.title for each in joined]
    for name in feature_files.keys() - set(titles):
        raise InputError(
            f"The policy takes no feature {shown(name)} from a file. {suggestion(name, titles)}"
        )
    joined = () if isinstance(first, Path) and is_snapshot(first) else joined
    own = [each.name for each in config.features if not (joined and each.name in titles)]
    if config.instruments:
        symbols = [each.symbol for each in config.instruments]
        many = read_basket(
            sources, symbols, features=own, adjusted=config.adjusted, hints=hints, strict=False
        )
        basket, warnings = _studied(many.basket, symbols, ends), many.warnings
    elif len(sources) > 1:
        raise InputError(f"The policy trades one instrument, and was given {len(sources)} files.")
    else:
        one = read_bars(first, features=own, adjusted=config.adjusted, hints=hints)
        if not one.identified:
            check_one_listing(one.bars, sources[0].label)
        basket, warnings = Basket({ALONE: one.bars}), list(one.warnings)
    series = [
        read_feature(each, _feature_source(each, feature_files, sources, config), Bounds())
        for each in joined
    ]
    basket, notes = with_features(basket, series, 2)
    _check_fit(basket, config, history_bars)
    return basket, warnings + notes


def _studied(basket: Basket, symbols: list[str], ends: Mapping[str, int]) -> Basket:
    """Keeps the listings that the study had, under its names. A ticker may have moved on since."""
    kept, listed = {}, defaultdict(list)
    for name, bars in basket.instruments.items():
        listed[ticker_of(name)].append(bars)
    for symbol in symbols:
        end = ends.get(symbol)
        same = (b for b in listed[ticker_of(symbol)] if end and b.time[0] <= end <= b.time[-1])
        if own := next(same, basket.instruments.get(symbol)):
            kept[symbol] = own
    if not kept:
        raise InputError(f"The bars hold only other listings of {listing(symbols)}. Check them.")
    return replace(basket, instruments=kept)


def _content(table: Table) -> Path | pd.DataFrame:
    return table if isinstance(table, pd.DataFrame) else Path(table)


def sources_of(given: BarSource) -> list[Source]:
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
    feature: JoinedFeature, files: Mapping[str, Table], sources: list[Source], config: MarketConfig
) -> Path | pd.DataFrame:
    """Takes the file that is given, or one of the same name beside the bars, or the study's."""
    if feature.title in files:
        return _content(files[feature.title])
    studied = Path(feature.file or "")
    bars = [each.content for each in sources if isinstance(each.content, Path)]
    traded = {each.symbol for each in config.instruments} or {sources[0].name}
    # A feature's file may share its name with the file of bars itself.
    beside = [path.with_name(studied.name) for path in bars[:1] if feature.file]
    beside = [path for path in beside if path not in bars or symbol_of(path.name) not in traded]
    if found := next((path for path in (*beside, studied) if path.is_file()), None):
        return found
    raise InputError(
        f"The policy needs the feature {shown(feature.title)}, which its study read from "
        f"{feature.file or feature.dataset}. Name its file with --feature {feature.title}=FILE."
    )


def _check_fit(basket: Basket, config: MarketConfig, history_bars: int) -> None:
    longest = max(basket.instruments.values(), key=len)
    if len(longest) <= config.lookback:
        raise InputError(
            f"There are only {len(longest)} bars, and the policy looks back over "
            f"{config.lookback}. Give it at least {history_bars} bars."
        )
    if abs(math.log(longest.bar_seconds / config.bar_seconds)) > math.log(_BAR_LENGTH_TOLERANCE):
        given, own = (pd.Timedelta(seconds=each.bar_seconds) for each in (longest, config))
        raise InputError(
            f"The bar length is {given}, but the policy was trained on bars of {own}. "
            "Give it bars of that length."
        )
