"""Draws the charts of a market study's test."""

from collections.abc import Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from hpo.reporting.charts import AMBER, BLUE, GREEN, MUTED, styled
from hpo.reporting.formatter import Chart
from hpo.schemas.documents import InstrumentResult, MarketTestResult, WindowResult

_SEGMENT_SHADES = {"train": "#ffffff", "validation": "#f3f5f8", "test": "#e7effc"}
_EQUITY_NOTE = (
    "Each segment starts again from 1. The policy was fitted on train and picked on validation, "
    "so only test is evidence."
)
_COSTS_NOTE = "The same trades on the test segment, at other fees and spreads."
_RULES_NOTE = (
    "The test, after the same costs. Each rule is scaled to the policy's volatility, so the higher "
    "line has the higher Sharpe."
)
_PARTS_NOTE = "The bars are the policy's Sharpe, and the marks the rules'. {}"
_RULES = {
    "buy_and_hold": ("Buy and hold", MUTED),
    "scaled_long": ("Scaled long", GREEN),
    "momentum": ("12-month momentum", AMBER),
}
_MOST_NAMED = 100


def charts_of(test: MarketTestResult, curves: dict[str, Any]) -> list[Chart]:
    segments = {name: curves[name] for name in _SEGMENT_SHADES if name in curves}
    charts = [Chart("costs", "If costs were different", _COSTS_NOTE, costs(test))]
    if "rules" in curves:
        figure = beside_rules(curves["rules"])
        charts.insert(0, Chart("rules", "Beside three simple rules", _RULES_NOTE, figure, True))
    if len(segments) > 1:
        figure = equity(segments)
        charts.insert(0, Chart("equity", "Equity and drawdown", _EQUITY_NOTE, figure, True))
    if len(test.windows) > 1:
        figure = parts([each.start[:10] for each in test.windows], test.windows)
        note = _PARTS_NOTE.format("Each window had its own training, on all the bars before it.")
        charts.append(Chart("windows", "By window", note, figure))
    if len(years := test.long_years) > 1:
        figure = parts([str(each.year) for each in years], years)
        note = _PARTS_NOTE.format("One year's Sharpe has a standard error of about 1.")
        charts.append(Chart("years", "By year", note, figure))
    if len(test.instruments) > 1:
        note = "Each instrument's own Sharpe in the test. Alone, most are too faint to tell."
        charts.append(
            Chart("instruments", "By instrument", note, instruments(test.instruments), True)
        )
    return charts


def beside_rules(curve: dict[str, list[Any]]) -> go.Figure:
    figure = make_subplots(rows=2, shared_xaxes=True, row_heights=[0.7, 0.3], vertical_spacing=0.04)
    for key, (name, colour) in {**_RULES, "policy": ("Policy", BLUE)}.items():
        line = {"color": colour, "width": 2 if key == "policy" else 1}
        common = {"x": curve["time"], "name": name, "legendgroup": key, "line": line}
        figure.add_scatter(**common, y=curve[key], mode="lines", showlegend=True, row=1, col=1)
        figure.add_scatter(**common, y=curve[f"{key}_drawdown"], showlegend=False, row=2, col=1)
    return _equity_axes(figure, [value for key in ("policy", *_RULES) for value in curve[key]])


def parts(labels: list[str], scored: Sequence[WindowResult]) -> go.Figure:
    figure = go.Figure(
        go.Bar(x=labels, y=[each.score for each in scored], name="Policy", marker_color=BLUE)
    )
    for key, (name, colour) in _RULES.items():
        scores = [getattr(each.baselines, key) for each in scored]
        marker = {"color": colour, "size": 7, "line": {"color": "white", "width": 1}}
        figure.add_scatter(
            x=labels, y=scores, name=name, mode="markers", marker=marker, showlegend=True
        )
    styled(figure, 300, y="Test Sharpe").update_layout(hovermode="x")
    return figure.update_xaxes(type="category").update_yaxes(hoverformat=".2f")


def instruments(scored: Sequence[InstrumentResult]) -> go.Figure:
    ranked = sorted(scored, key=lambda each: -each.score)
    bars = go.Bar(
        x=[escape(each.symbol) for each in ranked],
        y=[each.score for each in ranked],
        marker_color=[BLUE if each.score > 0 else MUTED for each in ranked],
        hovertemplate="%{x}: %{y:.2f}<extra></extra>",
    )
    figure = styled(go.Figure(bars), 340, y="Test Sharpe")
    named = len(ranked) <= _MOST_NAMED
    return figure.update_xaxes(
        type="category", tickfont_size=9, showticklabels=named, automargin=True
    )


def equity(curves: dict[str, dict[str, list[Any]]]) -> go.Figure:
    """Draws the equity and the drawdown of the policy and of buy-and-hold.

    Each segment starts again from 1, or the years of training would dwarf the test.
    """
    figure = make_subplots(rows=2, shared_xaxes=True, row_heights=[0.7, 0.3], vertical_spacing=0.04)
    for segment, curve in curves.items():
        for key, name, colour in (
            ("buy_and_hold", "Buy and hold", MUTED),
            ("policy", "Policy", BLUE),
        ):
            line: dict[str, Any] = {
                "x": curve["time"],
                "name": name,
                "legendgroup": key,
                "mode": "lines",
            }
            line["line"] = {"color": colour, "width": 1.5}
            figure.add_scatter(**line, y=curve[key], showlegend=segment == "test", row=1, col=1)
            figure.add_scatter(**line, y=curve[f"{key}_drawdown"], showlegend=False, row=2, col=1)
        start, end = curve["time"][0], curve["time"][-1]
        shade = {"fillcolor": _SEGMENT_SHADES[segment], "line_width": 0, "layer": "below"}
        figure.add_shape(type="rect", x0=start, x1=end, y0=0, y1=1, yref="paper", **shade)
        label = {"text": segment, "showarrow": False, "xanchor": "left", "yanchor": "top"}
        # On a phone, the validation segment is narrower than its name.
        drop = -14 * (segment == "test")
        figure.add_annotation(x=start, y=1, yref="paper", yshift=drop, font_size=11, **label)
    values = [v for curve in curves.values() for v in (*curve["policy"], *curve["buy_and_hold"])]
    return _equity_axes(figure, values)


def _equity_axes(figure: go.Figure, values: list[float]) -> go.Figure:
    styled(figure, 460)
    wide = min(values) > 0 and max(values) > 20 * min(values)
    axis = {"type": "log", "dtick": 1} if wide else {}
    figure.update_yaxes(title_text="Equity", row=1, **axis)
    figure.update_yaxes(title_text="Drawdown", tickformat=".0%", row=2)
    return figure.update_layout(hovermode="x")


def costs(test: MarketTestResult) -> go.Figure:
    scores = list(test.at_costs.values())
    bars = go.Bar(
        x=[label.replace("x", "×") for label in test.at_costs],
        y=scores,
        marker_color=[BLUE if label == "1x" else "#a9c1ea" for label in test.at_costs],
        text=[f"{score:.2f}" for score in scores],
        hoverinfo="skip",
    )
    return styled(go.Figure(bars), 300, x="Multiple of the costs", y="Test Sharpe")
