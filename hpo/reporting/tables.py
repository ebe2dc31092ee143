"""Lays trials out as a table, and writes CSV that a spreadsheet will not run as formulas."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from hpo.schemas.documents import TrialDocument
from trials.common.choices import as_scalar

if TYPE_CHECKING:
    from pandas import DataFrame

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_FIELDS = ("number", "state", "score", "reason", "detail", "attempts", "seconds", "device")


def cells(row: Iterable[object]) -> list[object]:
    return [
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
        for cell in row
    ]


def rows_csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(cells, rows))
    return text.getvalue()


def trials_csv(trials: Sequence[TrialDocument], winner: int | None) -> str:
    header, rows = trial_table(trials, as_scalar)
    _add_columns(header, "is_", ["winner"])
    marked = ([*row, trial.number == winner] for trial, row in zip(trials, rows, strict=True))
    return rows_csv([header, *marked])


def table_csv(table: "DataFrame") -> str:
    if "symbol" in table:
        symbols = table["symbol"].unique()
        table = table.assign(
            symbol=table["symbol"].map(dict(zip(symbols, cells(symbols), strict=True)))
        )
    return table.to_csv(index=False)


def trial_table(
    trials: Sequence[TrialDocument], spelt: Callable[[Any], Any] = lambda value: value
) -> tuple[list[str], list[list[Any]]]:
    """Returns the header and the rows. Each parameter's value is as `spelt` gives it."""
    header = [*_FIELDS, "epochs"]
    params = _add_columns(header, "param_", (name for each in trials for name in each.params))
    metrics = _add_columns(header, "metric_", (name for each in trials for name in each.metrics))
    return header, [
        [
            *(getattr(trial, field) for field in _FIELDS),
            len(trial.epochs),
            *(spelt(trial.params[name]) if name in trial.params else None for name in params),
            *(trial.metrics.get(name) for name in metrics),
        ]
        for trial in trials
    ]


def _add_columns(header: list[str], prefix: str, names: Iterable[str]) -> list[str]:
    """Adds each distinct name, with `prefix` if it is taken, and returns those names."""
    for column in (distinct := list(dict.fromkeys(names))):
        while column in header:
            column = prefix + column
        header.append(column)
    return distinct
