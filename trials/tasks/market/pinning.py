"""Reads a study's bars, splits them and fits their terms."""

from trials.bars.reader import read_bars
from trials.bars.reading.table import Bounds
from trials.bars.segments import DataSummary, SegmentName, dated, segments
from trials.errors import InputError, shown
from trials.maths.performance import detectable_sharpe
from trials.tasks.kind import Pinned
from trials.tasks.market.kind import MarketSpec, MarketTask
from trials.tasks.market.terms import LOOKBACK, fit_terms
from trials.tasks.origin import Origin

_LEAST_BARS = {"train": LOOKBACK + 86, "validation": 50, "test": 50}
# Few real strategies keep a higher Sharpe ratio than this.
_PLAUSIBLE_SHARPE = 2.0


def pin_market(task: MarketSpec, origin: Origin) -> Pinned:
    path = None if task.data is None else origin.data_path(task.data)
    label = f"task.data {shown(task.data, 200)}" if path else f"task.dataset {task.dataset!r}"
    reading = read_bars(
        path or origin.dataset(str(task.dataset)),
        features=task.features,
        adjusted=task.adjusted,
        hints=task.hints,
        label=label,
        bounds=Bounds(origin.most_bytes, origin.most_bars),
    )
    bars = reading.bars
    spans = segments(bars, task.split)
    validation_start, test_start = spans["validation"].start, spans["test"].start
    _check_lengths(label, task, spans)
    terms = fit_terms(
        bars,
        validation_start=validation_start,
        **task.model_dump(
            include={"fee_bps", "spread_bps", "tick_size", "bars_per_year", "adjusted"}
        ),
    )
    if not 0 < terms.return_deviation < 1e6:
        raise InputError(
            f"{label}: returns in the training segment have a deviation of "
            f"{terms.return_deviation:g}. Give it a column of prices that move."
        )
    detectable = detectable_sharpe(bars=len(bars) - test_start, bars_per_year=terms.bars_per_year)
    # A synthetic market opens where it closed, by design.
    warnings = [] if task.dataset == "planted" else list(reading.warnings)
    if detectable > _PLAUSIBLE_SHARPE:
        days = (len(bars) - test_start) / terms.bars_per_year * 365.25
        warnings.append(
            f"The test segment is too short to tell: {days:,.0f} days can only show a Sharpe of "
            f"{detectable:.1f} or more, so a smaller real edge would come out as no edge. "
            "Use a longer history."
        )
    price = float(bars.close[test_start - 1])
    summary = DataSummary.model_validate(
        {
            "segments": dated(bars, spans),
            "bars_per_year": terms.bars_per_year,
            "price": price,
            "fee": price * terms.fee_bps / 1e4,
            "spread": max(price * terms.spread_bps / 1e4, terms.tick_size),
            "tick_size": terms.tick_size,
            "detectable_sharpe": detectable,
            "warnings": warnings,
        }
    )
    pinned = MarketTask(
        content_hash=bars.content_hash(),
        source=str(path) if path else None,
        terms=terms,
        validation_start=validation_start,
        test_start=test_start,
        summary=summary,
        reading=task.hints,
        min_trades=task.min_trades,
        risk_charge=task.risk_charge,
    )
    return Pinned(pinned, {"search_bars": bars[:test_start].save, "bars": bars.save})


def _check_lengths(label: str, task: MarketSpec, spans: dict[SegmentName, range]) -> None:
    for name, rows in spans.items():
        if len(rows) < _LEAST_BARS[name]:
            shares = zip(_LEAST_BARS.values(), task.split, strict=True)
            needed = max(least / share for least, share in shares)
            raise InputError(
                f"{label} is too short: its {spans['test'].stop:,} bars leave {len(rows)} for the "
                f"{name} segment, which needs {_LEAST_BARS[name]}. With task.split "
                f"{list(task.split)}, give it at least {needed:,.0f} bars."
            )
