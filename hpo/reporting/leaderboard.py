"""Renders a sweep's leaderboard as rows, as CSV and as charts."""

import json
from collections.abc import Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go

from hpo.reporting.charts import AMBER, BLUE, GREEN, MUTED, styled
from hpo.reporting.formatter import formatter_of
from hpo.reporting.sentences import period, rounded
from hpo.reporting.tables import rows_csv
from hpo.schemas.sweeps import Entry, SweepDocument

_MOST_PLOTTED = 60
_LONGEST_LABEL = 22


def _reach(row: dict[str, Any], end: str) -> float:
    return 0 if row[end] is None else abs(row[end] - row["test_score"])


def _figures(entry: Entry) -> dict[str, Any]:
    result = entry.result
    tested = result.test.headline if result and result.test else (None, None, None)
    period = entry.data.segments["test"] if entry.data else None
    return {
        "study": entry.name,
        "cell": entry.cell,
        "state": entry.state,
        "verdict": result.verdict if result else None,
        "corrected_verdict": entry.corrected_verdict,
        "previous_verdict": entry.previous_verdict,
        **dict(zip(("test_score", "test_low", "test_high"), tested, strict=True)),
        "buy_and_hold": formatter_of(entry).baseline(result) if result else None,
        "corrected_p_value": entry.corrected_p_value,
        "validation_score": result.validation.score if result and result.was_rerun else None,
        "best_score": entry.best.score if entry.best else None,
        "trials": entry.trials.total,
        "error": entry.error.splitlines()[0] if entry.error else None,
        **{
            key: json.dumps(value) if isinstance(value, dict | list) else value
            for key, value in entry.values.items()
        },
        "test_start": period.start if period else None,
        "test_end": period.end if period else None,
    }


def score_noun(studies: Sequence[Entry]) -> str:
    """Names what the studies' scores measure, if they all measure the same."""
    nouns = {formatter_of(study).noun for study in studies}
    return nouns.pop() if len(nouns) == 1 else "score"


def varied(sweep: SweepDocument) -> list[str]:
    """Lists the keys of the study file that the matrix set."""
    return list(dict.fromkeys(key for study in sweep.studies for key in study.values))


def columns(sweep: SweepDocument) -> dict[str, list[str]]:
    """Words the leaderboard's figures by column, and leaves out those that no study has."""
    noun = score_noun(sweep.studies)
    rows = [_worded(study, noun) for study in sweep.studies]
    headings = dict.fromkeys(heading for row in rows for heading in row)
    found = {heading: [row[heading] for row in rows] for heading in headings}
    return {heading: column for heading, column in found.items() if any(column)}


def _worded(study: Entry, noun: str) -> dict[str, str]:
    row = _figures(study)
    tested = row["test_score"] is not None
    return {
        f"Test {noun}": rounded(row["test_score"]),
        "90% interval": f"{rounded(row['test_low'])} to {rounded(row['test_high'])}" * tested,
        "Verdict": row["verdict"] or "",
        "Corrected": row["corrected_verdict"] or "",
        "Run before": row["previous_verdict"] or "",
        "Test period": period(study),
        "Buy and hold": rounded(row["buy_and_hold"]),
        "Fresh seeds": rounded(row["validation_score"]) * (not tested),
        "Search's best": rounded(row["best_score"]),
    }


def leaderboard_csv(sweep: SweepDocument) -> str:
    rows = [_figures(entry) for entry in sweep.studies]
    return rows_csv([*rows[:1], *(row.values() for row in rows)])


def intervals(sweep: SweepDocument) -> go.Figure | None:
    """Draws each study's test score with its interval.

    Where no study has a test, it draws their scores on fresh seeds instead.
    """
    entries = [entry for entry in sweep.studies if entry.result or entry.best][:_MOST_PLOTTED]
    if not entries:
        return None
    figure, rows = go.Figure(), [_figures(entry) for entry in reversed(entries)]
    tested = [row for row in rows if row["test_score"] is not None]
    if not tested:
        scores = [
            row["best_score"] if row["validation_score"] is None else row["validation_score"]
            for row in rows
        ]
        figure.add_scatter(
            x=scores, y=[escape(row["cell"]) for row in rows], mode="markers", marker_size=9
        )
    groups = (
        ("edge", GREEN, ("edge", "edge")),
        ("edge, until corrected", AMBER, ("edge", "no_edge")),
        ("no edge", MUTED, ("no_edge", "no_edge")),
        ("without a verdict", BLUE, (None, None)),
    )
    for name, colour, verdicts in groups:
        if group := [
            row for row in tested if (row["verdict"], row["corrected_verdict"]) == verdicts
        ]:
            figure.add_scatter(
                name=name,
                x=[row["test_score"] for row in group],
                y=[escape(row["cell"]) for row in group],
                error_x={
                    "array": [_reach(row, "test_high") for row in group],
                    "arrayminus": [_reach(row, "test_low") for row in group],
                    "color": colour,
                },
                mode="markers",
                marker={"color": colour, "size": 9},
                showlegend=any(row["verdict"] for row in tested),
            )
    styled(
        figure,
        110 + 28 * len(rows),
        x=f"Test {score_noun(entries)}, with its 90% interval" if tested else "Score",
    )
    figure.update_xaxes(zeroline=bool(tested), zerolinecolor=MUTED, rangemode="tozero")
    order = [escape(row["cell"]) for row in tested or rows]
    names = [row["cell"] for row in tested or rows]
    short = [escape(n if len(n) <= _LONGEST_LABEL else f"{n[:10]}…{n[-10:]}") for n in names]
    return figure.update_yaxes(
        type="category", categoryarray=order, tickvals=order, ticktext=short, ticksuffix=" "
    )


def over_time(runs: list[SweepDocument]) -> go.Figure | None:
    """Draws each cell's test score from run to run, or its validation score if it has no test.

    A filled marker means that the study found an edge.
    """
    series: dict[str, list[tuple[int, float, bool]]] = {}
    for run in reversed(runs):
        for entry in run.studies:
            if (result := entry.result) and (result.test or result.was_rerun):
                score = result.headline_score
                series.setdefault(entry.cell, []).append(
                    (run.run, score, entry.corrected_verdict == "edge")
                )
    if not series:
        return None
    figure = go.Figure()
    for cell, points in list(series.items())[:_MOST_PLOTTED]:
        x, y, edges = zip(*points, strict=True)
        symbols = ["circle" if edge else "circle-open" for edge in edges]
        marker = {"symbol": symbols, "size": 9}
        figure.add_scatter(
            name=escape(cell), x=x, y=y, mode="lines+markers", marker=marker, showlegend=True
        )
    return styled(figure, 340, x="Run", y="Held-out score").update_xaxes(
        dtick=max(1, len(runs) // 10)
    )
