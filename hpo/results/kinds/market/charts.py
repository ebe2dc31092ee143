"""Draws the charts of a market study's test."""

from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from hpo.domain.documents import SealedResult
from hpo.results.charts import BLUE, MUTED, styled

_SEGMENT_SHADES = {"train": "#ffffff", "validation": "#f3f5f8", "test": "#e7effc"}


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
    styled(figure, 460)
    values = [v for curve in curves.values() for v in (*curve["policy"], *curve["buy_and_hold"])]
    wide = min(values) > 0 and max(values) > 20 * min(values)
    axis = {"type": "log", "dtick": 1} if wide else {}
    figure.update_yaxes(title_text="Equity", row=1, **axis)
    figure.update_yaxes(title_text="Drawdown", tickformat=".0%", row=2)
    return figure.update_layout(hovermode="x")


def costs(test: SealedResult) -> go.Figure:
    scores = list(test.at_costs.values())
    bars = go.Bar(
        x=[label.replace("x", "×") for label in test.at_costs],
        y=scores,
        marker_color=[BLUE if label == "1x" else "#a9c1ea" for label in test.at_costs],
        text=[f"{score:.2f}" for score in scores],
        hoverinfo="skip",
    )
    return styled(go.Figure(bars), 300, x="Multiple of the costs", y="Test Sharpe")
