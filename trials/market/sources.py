"""Finds and reads the files that a market task names."""

import glob
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from trials.common.errors import InputError, shown
from trials.common.files import symbol_of, without_hash
from trials.common.origin import Origin
from trials.market.data.basket import ALONE, Basket
from trials.market.data.quality import foresight_warnings
from trials.market.data.segments import Listing
from trials.market.data.series import Bars, iso_times
from trials.market.data.symbols import check_one_listing
from trials.market.io.basket_reader import ALL, LEAST_BARS, Source, gathered, listing, read_basket
from trials.market.io.builtin import BASKETS
from trials.market.io.joined_features import Series, joined, read_series
from trials.market.io.reader import read_bars
from trials.market.io.table import Bounds
from trials.market.spec import JoinedFeature, MarketSpec, hints_of


@dataclass(frozen=True)
class MarketData:
    basket: Basket
    warnings: list[str]
    first: Source
    label: str
    features: list[Listing]


def with_dataset_settings(task: MarketSpec, origin: Origin) -> MarketSpec:
    """Fills what the task leaves open from the settings that all its datasets were read with."""
    first, *others = [*map(origin.dataset_settings, _datasets(task).values())] or [{}]
    shared = {k: v for k, v in first.items() if all(each.get(k) == v for each in others)}
    if task.symbol or task.symbols or not isinstance(task.dataset, str):
        shared = {key: value for key, value in shared.items() if key not in ("symbol", "symbols")}
    symbols = task.symbols or shared.get("symbols")
    own = {"symbols": tuple(symbols) if isinstance(symbols, list) else symbols}
    return task.over(shared).model_copy(update=own | {"features": _features(task, origin)})


def _features(task: MarketSpec, origin: Origin) -> tuple[str | JoinedFeature, ...]:
    def settled(feature: str | JoinedFeature) -> str | JoinedFeature:
        if isinstance(feature, str) or not feature.dataset:
            return feature
        remembered = origin.dataset_settings(feature.dataset)
        if not feature.column and (column := remembered.get("feature")):
            feature = feature.model_copy(update={"column": column, "name": feature.title})
        return feature.over(remembered)

    return tuple(map(settled, task.features))


def _datasets(task: MarketSpec) -> dict[str, str]:
    given = [task.dataset] if isinstance(task.dataset, str) else task.dataset or ()
    if isinstance(given, dict):
        return given
    named: dict[str, str] = {}
    for name in given:
        if (other := named.setdefault(symbol := without_hash(name), name)) != name:
            raise InputError(
                f"task.dataset has {other!r} and {name!r}, which both hold {symbol!r}. Keep one."
            )
    return named


def read_market(task: MarketSpec, origin: Origin) -> MarketData:
    bounds, written = Bounds(origin.most_bytes, origin.most_bars), task.data or task.dataset
    label = f"task.{'data' if task.data else 'dataset'} {shown(written, 200)}"
    sources, several = _sources(task, origin)
    symbols = task.symbols or (ALL if task.dataset in BASKETS and not task.symbol else None)
    features, hints = task.own_features, hints_of(task)
    if several or symbols:
        if task.symbol:
            raise InputError(
                f"task.symbol is {shown(task.symbol)}, but {label} is a basket. Choose its "
                "instruments with task.symbols."
            )
        many = read_basket(
            sources,
            symbols,
            features=features,
            adjusted=task.adjusted,
            hints=hints,
            bounds=bounds,
            least_bars=LEAST_BARS,
        )
        basket, warnings = many.basket, many.warnings
    else:
        one = read_bars(
            sources[0].content,
            features=features,
            adjusted=task.adjusted,
            hints=hints,
            label=label,
            bounds=bounds,
        )
        if not one.identified:
            check_one_listing(one.bars, label)
        basket, warnings = Basket({ALONE: one.bars}), one.warnings
    series = [read_feature(each, _feature_source(each, origin), bounds) for each in task.joined]
    basket, notes = with_features(basket, series, 2 if basket.alone else LEAST_BARS)
    features_read = [Listing.of(f"feature {each.name}", Bars.at(each.time)) for each in series]
    return MarketData(basket, warnings + notes, sources[0], label, features_read)


def _sources(task: MarketSpec, origin: Origin) -> tuple[list[Source], bool]:
    """Also says whether they were given as a list or a pattern, which makes them a basket."""
    if task.data is None:
        found = [
            Source(origin.dataset(n), symbol, f"task.dataset {n!r}", origin.dataset_settings(n))
            for symbol, n in _datasets(task).items()
        ]
        return found, not isinstance(task.dataset, str)
    several, files = not isinstance(task.data, str), dict[Path, str]()
    for written in [task.data] if isinstance(task.data, str) else task.data:
        matches = [written]
        if glob.has_magic(written) and not origin.data_path(written).is_file():
            several, matches = True, origin.matching(written)
        if not matches:
            raise InputError(f"task.data is {shown(written)}, which matches no file. Check it.")
        files |= {origin.data_path(match): match for match in matches}
    return [
        Source(p, symbol_of(n), f"task.data {shown(n, 200)}") for p, n in files.items()
    ], several


def _feature_source(feature: JoinedFeature, origin: Origin) -> Path | pd.DataFrame:
    if feature.file is None:
        return origin.dataset(str(feature.dataset))
    return origin.data_path(feature.file, "The file in task.features")


def read_feature(feature: JoinedFeature, source: Path | pd.DataFrame, bounds: Bounds) -> Series:
    try:
        return read_series(
            source,
            name=feature.title,
            column=feature.column,
            lag=feature.lag,
            hints=hints_of(feature),
            bounds=bounds,
        )
    except InputError as error:
        where = shown(feature.file or feature.dataset, 200)
        raise InputError(f"task.features {where}: {error}") from None


def with_features(basket: Basket, series: list[Series], least: int) -> tuple[Basket, list[str]]:
    """Joins the features to every instrument, and leaves out those with under `least` bars left."""
    if not series:
        return basket, []
    kept, notes = {}, {}
    for symbol, own in basket.instruments.items():
        bars, dropped = joined(own, series)
        if len(bars) >= least:
            kept[symbol], columns = bars, {each.name: bars.features[each.name] for each in series}
            notes[symbol] = [*dropped, *foresight_warnings(bars, columns).values()]
    latest = max(series, key=lambda each: each.time[0])
    if not kept:
        raise InputError(
            f"The feature {latest.name!r}, in task.features, has values only from "
            f"{iso_times(latest.time[:1])[0]}, which leaves too few bars. Give it a longer history."
        )
    warnings = gathered(notes)
    if lost := [symbol for symbol in basket.instruments if symbol not in kept]:
        warnings.append(f"Left out for too few bars once {latest.name} begins: {listing(lost)}.")
    end = max(int(bars.time[-1]) for bars in kept.values())
    stale = [warning for each in series for warning in each.staleness_warnings(end)]
    return replace(basket, instruments=kept), warnings + stale
