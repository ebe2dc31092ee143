"""Draws the report's Plotly figures."""

from collections.abc import Collection, Mapping, Sequence
from html import escape
from itertools import accumulate
from typing import Any

import plotly.graph_objects as go

from hpo.schemas.documents import Result, finite, finite_metrics
from hpo.schemas.run import Run
from trials.common.contract import Epoch, Metrics
from trials.common.objectives import Objectives

INK, MUTED, GRID = "#1c2430", "#8792a2", "#e8ebf0"
BLUE, RED, GREEN, AMBER = "#2563c9", "#cf3d3d", "#178a5b", "#c98a1b"
_MOST_METRIC_CURVES = 100
_MOST_POINTS = 200_000
"""Past this many, only the latest trials are drawn, so that the report stays small."""

_STATE_COLOURS = {"complete": BLUE, "pruned": MUTED, "failed": RED, "running": AMBER}
_MOST_CURVES = 300
_MOST_IMPORTANCES = 15


def styled(figure: go.Figure, height: int, *, x: str = "", y: str = "") -> go.Figure:
    figure.update_layout(
        template="none",
        height=height,
        margin={"l": 8, "r": 8, "t": 8, "b": 8},
        font={"family": "system-ui, sans-serif", "size": 12, "color": INK},
        legend={"orientation": "h", "x": 0, "y": 1.0, "yanchor": "bottom"},
        dragmode=False,  # On a phone, dragging must scroll the page.
    )
    figure.update_xaxes(gridcolor=GRID, zeroline=False, automargin=True)
    figure.update_yaxes(gridcolor=GRID, zerolinecolor=MUTED, automargin=True)
    if x:
        figure.update_xaxes(title={"text": x, "standoff": 8})
    if y:
        figure.update_yaxes(title={"text": y, "standoff": 8})
    return figure


def finalists(result: Result, unit: str) -> go.Figure:
    figure, table = go.Figure(), result.finalists
    names = [
        ("defaults" if each.defaults else f"trial {each.trial}")
        + " (winner)" * (each.trial == result.trial)
        for each in table
    ]

    def points(name: str, x: Sequence[str], y: Sequence[float | None], **marker: Any) -> None:
        figure.add_scatter(name=name, x=x, y=y, mode="markers", marker={"size": 10, **marker})

    points(
        "In search", names, [each.search_score for each in table], color=INK, symbol="x-thin-open"
    )
    seeded = [
        (name, score) for name, each in zip(names, table, strict=True) for score in each.seeds
    ]
    points("Fresh seeds", [x for x, _ in seeded], [y for _, y in seeded], color=BLUE, opacity=0.7)
    if result.test:
        seeds = result.test.seeds
        points("On test", ["winner, on test"] * len(seeds), seeds, color=GREEN, symbol="diamond")
    return styled(figure, 300, y=unit)


def _in_state(trials: list[Run], state: str) -> list[Run]:
    return [each for each in trials if (each.state if each.ended else "running") == state]


def _hover(trial: Run) -> str:
    return f"Trial {trial.number}: {escape(trial.reason or trial.state)}"


def _symbol(trial: Run) -> str:
    return "x" if trial.state == "failed" else "circle" if trial.active else "circle-open"


def history(trials: list[Run], sign: int, unit: str) -> go.Figure:
    figure = go.Figure()
    scored = [trial for trial in trials if trial.score is not None]
    floor = sign * min((sign * (trial.score or 0) for trial in scored), default=0)
    ranked = [trial for trial in scored if trial.active and trial.state == "complete"]
    best = accumulate((sign * (trial.score or 0) for trial in ranked), max)
    figure.add_scatter(
        name="best so far",
        x=[trial.number for trial in ranked],
        y=[sign * score for score in best],
        mode="lines",
        line={"color": BLUE, "shape": "hv", "width": 1},
        hoverinfo="skip",
    )
    for state, colour in _STATE_COLOURS.items():
        if group := _in_state(trials, state):
            figure.add_scatter(
                name=state,
                x=[trial.number for trial in group],
                y=[floor if trial.score is None else trial.score for trial in group],
                hovertext=[_hover(trial) for trial in group],
                mode="markers",
                marker={
                    "color": colour,
                    "size": 8,
                    "symbol": [_symbol(trial) for trial in group],
                },
            )
    return styled(figure, 320, x="Trial", y=unit)


def learning_curves(trials: list[Run], unit: str) -> go.Figure:
    """Draws each trial's score by epoch.

    Each state is one trace, with gaps between trials, since hundreds of traces would draw slowly.
    """
    figure = go.Figure()
    for state in ("pruned", "running", "failed", "complete"):
        x: list[int | None] = []
        y: list[float | None] = []
        sizes, hovers = [], []
        for trial in _in_state(trials[-_MOST_CURVES:], state):
            if epochs := [e for e in trial.epochs if e.active and finite(e.score) is not None]:
                x += [*(epoch.epoch for epoch in epochs), None]
                y += [*(epoch.score for epoch in epochs), None]
                sizes += [0] * (len(epochs) - 1) + [8, 0]
                hovers += [_hover(trial)] * (len(epochs) + 1)
        if x:
            symbol = "circle" if state in ("complete", "running") else "x"
            figure.add_scatter(
                name=state,
                x=x,
                y=y,
                hovertext=hovers,
                mode="lines+markers",
                line={"color": _STATE_COLOURS[state], "width": 1},
                marker={"size": sizes, "symbol": symbol, "opacity": 1, "line_width": 0},
                opacity=0.75,
            )
    idle = [(t, e) for t in trials[-_MOST_CURVES:] for e in t.epochs if not e.active]
    if idle := [(trial, epoch) for trial, epoch in idle if finite(epoch.score) is not None]:
        figure.add_scatter(
            name="inactive epoch",
            x=[epoch.epoch for _, epoch in idle],
            y=[epoch.score for _, epoch in idle],
            hovertext=[_hover(trial) for trial, _ in idle],
            mode="markers",
            marker={"color": MUTED, "size": 5, "symbol": "circle-open"},
            opacity=0.6,
        )
    styled(figure, 320, x="Epoch", y=unit)
    if max((trial.last_epoch for trial in trials), default=0) <= 12:
        figure.update_xaxes(dtick=1)
    return figure.update_layout(showlegend=True)


def importances(shares: dict[str, float], conditional: set[str]) -> go.Figure:
    """Draws the largest shares, and every other conditional dimension's that would be visible."""
    names = [
        name
        for place, name in enumerate(shares)
        if place < _MOST_IMPORTANCES or (name in conditional and shares[name] >= 0.005)
    ][::-1]
    bars = go.Bar(
        x=[shares[name] for name in names],
        y=[escape(name) for name in names],
        orientation="h",
        marker_color=[AMBER if name in conditional else BLUE for name in names],
    )
    figure = styled(go.Figure(bars), 60 + 22 * len(names))
    figure.update_yaxes(type="category", showgrid=False, ticksuffix=" ")
    return figure.update_xaxes(tickformat=".0%")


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
    for trial in reversed(trials[-_MOST_METRIC_CURVES:]):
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
