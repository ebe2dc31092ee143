"""Compares a sweep's data with what it had: which files were cut, and which need a new search."""

import re
from collections.abc import Mapping
from dataclasses import replace

from hpo.schemas.sweeps import SweepRun
from hpo.service.changes import sweep_changes
from hpo.storage.study import Study, iso_time
from hpo.sweeps.drafting import CellDraft, SweepDraft, failed
from trials.common.errors import shown
from trials.market.data.segments import Listing
from trials.market.data.symbols import ticker_of

Searches = Mapping[str, tuple[SweepRun, Study]]
"""Each cell's latest study, with the run that it belongs to."""

_LEAST_KEPT = 0.85


def names_other_data(before: dict[str, object], after: dict[str, object]) -> bool:
    """Says whether a sweep file has been changed to read other bars."""
    keys = r"study\.task\.(data|symbol|features)"
    return any(re.match(keys, key) for key in sweep_changes(before, after))


def extents(draft: SweepDraft) -> dict[str, list[Listing]]:
    summaries = {cell.key: cell.draft.plan.task.summary for cell in draft.cells}
    return {key: summary.extent for key, summary in summaries.items() if summary}


def without_cut_files(
    draft: SweepDraft, searches: Searches, seen: Mapping[str, list[Listing]]
) -> SweepDraft:
    """Fails the cells whose bars look truncated beside those last `seen`, or else last searched.

    A file cut off at the end of a line reads cleanly, so nothing else would show it.
    """
    searched = {
        key: summary.extent
        for key, (run, study) in searches.items()
        if (summary := study.plan.task.summary)
        and not names_other_data(run.body.written, draft.written)
    }
    before, now, cells = searched | dict(seen), extents(draft), []
    for cell in draft.cells:
        if cell.key in now and (why := _shrinkage(before.get(cell.key, []), now[cell.key])):
            cell = failed(cell, f"{why}. Save it again, or accept it with --force.")
        cells.append(cell)
    return replace(draft, cells=cells)


def _shrinkage(before: list[Listing], now: list[Listing]) -> str | None:
    held = _by_ticker(now)
    for ticker, (end, bars) in _by_ticker(before).items():
        subject = shown(ticker) if ticker else "The file of bars"
        if ticker not in held:
            return f"{subject} has gone from the data, whose file may be half written"
        if held[ticker][0] < end:
            return (
                f"{subject} ends at {held[ticker][0]}, and earlier it went on to {end}, so it may "
                "be half written"
            )
        # A file that lists its newest bars first loses its oldest.
        if held[ticker][1] < _LEAST_KEPT * bars:
            return (
                f"{subject} has {held[ticker][1]:,} of its {bars:,} bars, so it may be half written"
            )
    return None


def _by_ticker(listings: list[Listing]) -> dict[str, tuple[str, int]]:
    found: dict[str, tuple[str, int]] = {}
    for each in listings:
        end, bars = found.get(ticker := ticker_of(each.symbol), ("", 0))
        found[ticker] = max(end, each.end), bars + each.bars
    return found


def why_rest(draft: SweepDraft, cell: CellDraft, searches: Searches, now: float) -> str | None:
    """Says why a schedule's cell needs no new search, or returns None if it needs one."""
    run, study = searches.get(cell.key, (None, None))
    if cell.error or not (run and study and cell.content and draft.spec.schedule):
        return None
    if study.state != "finished" or sweep_changes(run.body.written, draft.written):
        return None
    if cell.content == study.plan.task.content_hash:
        return f"neither the data nor the sweep has changed since run {run.number}"
    due, continues = run.created + draft.spec.schedule.retune, cell.draft.continues
    if now < due and continues and continues(study.plan.task):
        return (
            f"only new bars have come since run {run.number}, so there is no search until "
            f"{iso_time(due)[:16]}Z (schedule.retune)"
        )
    return None
