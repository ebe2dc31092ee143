"""Draws what trials measured beside their score: any metric, and the objectives' front."""

from collections.abc import Collection, Mapping
from html import escape
from itertools import accumulate
from typing import Any

import plotly.graph_objects as go

from hpo.reporting.charts import BLUE, GREEN, MUTED, styled
from hpo.schemas.documents import finite, finite_metrics
from hpo.schemas.run import Run
from trials.common.contract import Epoch, Metrics
from trials.common.objectives import Objectives

_MOST_CURVES = 100
_MOST_POINTS = 200_000
"""Past this many, only the latest trials are drawn, so that the report stays small."""


def front(trials: list[Run], numbers: Collection[int], objectives: Objectives) -> go.Figure:
    across, up, *_ = objectives.directions
    figure, complete = go.Figure(), [trial for trial in trials if trial.state == "complete"]
    for name, colour, on_it in (("on the front", GREEN, True), ("others", MUTED, False)):
        group = [trial for trial in complete if (trial.number in numbers) == on_it]
        symbols = ["circle-open" if trial.violation else "circle" for trial in group]
        figure.add_scatter(
            name=name,
            x=[finite(trial.figures(objectives).get(across)) for trial in group],
            y=[finite(trial.figures(objectives).get(up)) for trial in group],
            hovertext=[f"Trial {trial.number}" for trial in group],
            mode="markers",
            marker={"color": colour, "size": 10 if on_it else 7, "symbol": symbols},
        )
    x, y = (escape(f"{name} ({objectives.directions[name]})") for name in (across, up))
    return styled(figure, 340, x=x, y=y)


def metrics(trials: list[Run], best: int | None) -> go.Figure | None:
    """Draws the metric that a menu chooses: by epoch or, if it is measured once, by trial."""
    shown, points = [trial for trial in trials if trial.number == best], 0
    for trial in reversed(trials[-_MOST_CURVES:]):
        points += sum(len(epoch.metrics) for epoch in trial.epochs)
        shown += [trial] * (trial.number != best and points <= _MOST_POINTS)
    curves = {t.number: [(e.epoch, _measured(e)) for e in t.epochs] for t in shown}
    curved = {n: None for curve in curves.values() for _, row in curve[1:] for n in row}
    finals = {trial.number: finite_metrics(trial.metrics) for trial in trials}
    names = list(curved | {name: None for row in finals.values() for name in row})
    figure, buttons = go.Figure(), []
    for place, name in enumerate(names):
        rows = curves if name in curved else {n: [(n, row)] for n, row in finals.items()}
        for colour, width, is_best in ((BLUE, 1, False), (GREEN, 3, True)):
            own = {n: curve for n, curve in rows.items() if (n == best) == is_best}
            figure.add_scatter(
                **_lines(own, name),
                mode="lines" if name in curved else "markers",
                line={"color": colour, "width": width},
                opacity=1 if is_best else 0.45,
                visible=place == 0,
            )
        visible = [at // 2 == place for at in range(2 * len(names))]
        axis = {"xaxis.title.text": "Epoch" if name in curved else "Trial"}
        buttons.append(
            {"label": escape(name), "method": "update", "args": [{"visible": visible}, axis]}
        )
    if not names:
        return None
    menu = {"buttons": buttons, "x": 0, "xanchor": "left", "y": 1.02, "yanchor": "bottom"}
    styled(figure, 360, x="Epoch" if curved else "Trial")
    return figure.update_layout(updatemenus=[menu], showlegend=False)


def _measured(epoch: Epoch) -> Metrics:
    own = {"loss": epoch.loss, "grad_norm": epoch.grad_norm}
    return finite_metrics(epoch.metrics | {k: v for k, v in own.items() if v is not None})


def _lines(curves: dict[int, list[tuple[int, Metrics]]], name: str) -> dict[str, list[Any]]:
    """Joins the trials' curves into one trace, with a gap after each."""
    points: list[tuple[int | None, float | None, str]] = []
    for number, curve in curves.items():
        points += [(at, row[name], f"Trial {number}") for at, row in curve if name in row]
        points.append((None, None, ""))
    return {key: [p[at] for p in points] for at, key in enumerate(("x", "y", "hovertext"))}


def best_so_far(studies: Mapping[str, list[Run]], signs: Mapping[str, int]) -> go.Figure | None:
    """Draws how each study's best score rose, trial by trial."""
    figure = go.Figure()
    for name, trials in studies.items():
        sign, ranked = signs[name], [t for t in trials if t.active and t.state == "complete"]
        if best := list(accumulate((sign * (trial.score or 0) for trial in ranked), max)):
            figure.add_scatter(
                name=escape(name if len(name) <= 40 else f"{name[:19]}…{name[-19:]}"),
                x=[trial.number for trial in ranked],
                y=[sign * score for score in best],
                mode="lines+markers",
                line_shape="hv",
                showlegend=True,
            )
    return styled(figure, 320, x="Trial", y="Best score so far") if figure.data else None
