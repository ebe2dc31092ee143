"""Warns, before any training, of what in a file could pass for an edge or stop an order."""

from itertools import chain, islice

import numpy as np

from trials.market.data import artefacts
from trials.market.data.prices import bad_wicks, trailing_ticks, untraded
from trials.market.data.quality import flagged_warning
from trials.market.data.series import NANOSECONDS, Bars, Floats

_MOST_BARS = 400_000
_MOST_MEASURED = 50_000
_FORETOLD_SHARE = 0.4
# A tick or a spread below this many basis points decides little.
_TRIFLING_BPS = 5
_PARTS = 10
_NOTABLE_MEMORY = 0.1


def screen(bars: Bars, spread_bps: float = 1.0, tick_size: float | None = None) -> list[str]:
    """Looks at the latest 400,000 bars. The two costs are those that a study would assume."""
    found, bars, partial = _bar_length_warnings(bars), bars[-_MOST_BARS:], len(bars) > _MOST_BARS
    ticks = trailing_ticks(bars) if tick_size is None else tick_size * bars.adjustment
    among = f"Among the last {_MOST_BARS:,} bars, " * partial
    for flagged, what, advice in (
        (
            untraded(bars, ticks),
            "nothing seems to have traded",
            "No order fills on a bar that was locked at a limit, halted or filled forward.",
        ),
        (
            np.any(bad_wicks(bars, ticks), axis=0),
            "the high or the low is far beyond the usual range",
            "It may be real or mistyped. It fills no limit order, but the agent sees it.",
        ),
    ):
        found += flagged_warning(bars, flagged, (among + what).capitalize(), advice)
    if len(bars) < artefacts.LEAST_BARS:
        return found
    if tick_size is None:
        found += _tick_warnings(bars, ticks)
    # The test is usually the last fifth, which may differ from the rest.
    counts = dict.fromkeys(min(n, _MOST_MEASURED) for n in (len(bars), max(1_000, len(bars) // 5)))
    paid = {n: max(spread_bps, 1e4 * float(np.median((ticks / bars.close)[-n:]))) for n in counts}
    # One cause shows in several measures, so only the most telling is given.
    causes = chain(
        (_computed_warning(bars[-count:]) for count in counts),
        (_artefact_warning(bars[-count:], paid[count]) for count in counts),
        (_ambiguity_warning(bars[-count:]) for count in counts),
    )
    return [*found, *islice(filter(None, causes), 1)]


def _computed_warning(bars: Bars) -> str | None:
    why = artefacts.computed_prices(bars)
    return why and (
        f"These look like prices that nobody could trade at: {why}. No edge will be reported on "
        "them. Use the plain bars that they were made from."
    )


def _ambiguity_warning(bars: Bars) -> str | None:
    if artefacts.has_wicks(bars) or not artefacts.copies_last_close(bars):
        return None
    if abs(memory := artefacts.memory(bars)) < _NOTABLE_MEMORY:
        return None
    real, false = ("momentum", "averaged or stale") if memory > 0 else ("reversal", "bouncing")
    return (
        f"Each return has a correlation of {memory:.2f} with the last. Closes alone cannot tell "
        f"{real} from {false} prices. Add the opens, highs and lows, or check that you could "
        "trade at these closes."
    )


def _artefact_warning(bars: Bars, spread_bps: float) -> str | None:
    shown = 1e4 * artefacts.shown_spread(bars)
    if shown > max(2 * spread_bps, _TRIFLING_BPS):
        return (
            f"The prices bounce as if across a spread of {shown:.0f} bps, and the costs assume "
            f"{spread_bps:.3g}. An edge must survive that spread. To search at it, set "
            "task.spread_bps."
        )
    if (share := artefacts.foretold_opens(bars).share) > _FORETOLD_SHARE:
        return (
            f"Earlier bars foretell {share:.0%} of the gap to each open, so the opens may be "
            "stale. An edge must survive without that. Check the column, in task.columns."
        )
    if artefacts.has_wicks(bars) and 1e4 * artefacts.wick_profit(bars) > spread_bps + _TRIFLING_BPS:
        return (
            "Any limit order would profit from these highs and lows, which suggests that the price "
            "never reached them. An edge must survive without that. Check them, in task.columns."
        )
    return None


def _tick_warnings(bars: Bars, ticks: Floats) -> list[str]:
    rows = np.array_split(np.arange(len(bars)), _PARTS)
    quoted = np.array([np.median((ticks / bars.adjustment)[each]) for each in rows])
    weighty = [np.median((ticks / bars.close)[each]) > _TRIFLING_BPS / 1e4 for each in rows]
    for at in range(1, _PARTS):
        low, high = sorted(quoted[at - 1 : at + 1])
        if high > 1.9 * low and any(weighty[at - 1 : at + 1]):
            return [
                f"The tick changes from {quoted[at - 1]:.3g} to {quoted[at]:.3g} at around "
                f"{bars.timestamp(rows[at][0])}. Costs and order prices follow it."
            ]
    return []


def _bar_length_warnings(bars: Bars) -> list[str]:
    waits = np.diff(bars.time)
    size = max(20, len(waits) // 200)
    if len(waits) < 2 * size:
        return []
    # Counted from the end, since a vendor's finer bars are usually its latest.
    skipped = len(waits) % size
    lengths = np.quantile(waits[skipped:].reshape(-1, size), 0.25, axis=1, method="lower")
    changed = np.abs(np.log(lengths / lengths[0])) > np.log(1.9)
    lasting = changed & np.r_[changed[1:], True]
    if not lasting.any():
        return []
    at = int(lasting.argmax())
    before, after = (_duration(each / NANOSECONDS) for each in lengths[[0, at]])
    start = skipped + at * size
    first = start + int(np.argmax(waits[start:] == lengths[at]))
    return [
        f"The bar length changes from {before} to {after} at around "
        f"{bars.timestamp(first)}. Each segment is annualised by its own bars, but a "
        "policy that learnt on one length may not suit another. Resample them to one."
    ]


def _duration(seconds: float) -> str:
    units = (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1))
    name, size = next((unit for unit in units if seconds >= unit[1]), units[-1])
    return f"{seconds / size:.3g} {name}{'' if seconds == size else 's'}"
