"""Reads a study's bars, splits them and fits their terms."""

from trials.bars.reader import read_bars
from trials.bars.reading.table import Bounds
from trials.bars.screening import screen
from trials.bars.segments import DataSummary, brevity_warnings, dated, segments, shortfall
from trials.errors import InputError, shown
from trials.maths.performance import detectable_sharpe
from trials.tasks.kind import Pinned
from trials.tasks.market.kind import MarketSpec, MarketTask
from trials.tasks.market.terms import LEAD, fit_terms
from trials.tasks.origin import Origin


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
    if why := shortfall(spans, task.split):
        raise InputError(f"{label} {why}")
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
    described, per_year = dated(bars, spans, terms.yearly), terms.yearly(bars[test_start:])
    found = reading.warnings + screen(bars, task.spread_bps, task.tick_size)
    before = bars[max(0, test_start - 1 - LEAD) : test_start]
    price, tick = float(before.close[-1]), float(f"{terms.ticks(before)[-1]:.6g}")
    summary = DataSummary(
        segments=described,
        bars_per_year=per_year,
        price=price,
        fee=price * terms.fee_bps / 1e4,
        spread=max(price * terms.spread_bps / 1e4, tick),
        tick_size=tick,
        detectable_sharpe=detectable_sharpe(bars=len(bars) - test_start, bars_per_year=per_year),
        # A synthetic market opens where it closed, by design.
        warnings=([] if task.dataset == "planted" else found) + brevity_warnings(described["test"]),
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
