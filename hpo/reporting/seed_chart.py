"""Draws the finalists' curves, each as a mean with a band over its seeds."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import cycle

import numpy as np
import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.subplots import make_subplots

from hpo.reporting.charts import styled
from hpo.reporting.curves import Curve
from trials.common.objectives import bounded
from trials.maths.aggregates import student_margin

_PANEL_HEIGHT = 280


def band(curves: Sequence[Curve]) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Returns the steps, the mean at each, and the half-width of Student's 90% interval of it."""
    steps = sorted({step for each in curves for step in each.scores})
    at_each = [
        [bounded(each.scores[step]) for each in curves if step in each.scores] for step in steps
    ]
    margins = [student_margin(scores) if scores[1:] else 0 for scores in at_each]
    return steps, np.array([np.mean(scores) for scores in at_each]), np.array(margins)


def seed_chart(curves: Sequence[Curve], labels: Mapping[int, str], x: str, y: str) -> go.Figure:
    """Draws a panel for each environment. Of the trials with `labels`, the first leads."""
    envs = list(dict.fromkeys(each.env for each in curves))
    rows = math.ceil(len(envs) / (columns := min(2, len(envs))))
    titles = list(map(escape, envs)) if envs[1:] else None
    figure = make_subplots(rows, columns, subplot_titles=titles, vertical_spacing=0.3 / rows)
    for at, env in enumerate(envs):
        panel = {"row": at // columns + 1, "col": at % columns + 1}
        for (trial, label), colour in zip(labels.items(), cycle(qualitative.D3)):
            if not (own := [each for each in curves if (each.trial, each.env) == (trial, env)]):
                continue
            steps, mean, margin = band(own)
            shared = {"name": label, "legendgroup": label, "mode": "lines", **panel}
            # The interval of two or three seeds is wide, and would flatten the curves.
            scores = [score for each in curves if each.env == env for score in each.scores.values()]
            edge = np.r_[mean + margin, (mean - margin)[::-1]].clip(min(scores), max(scores))
            area = {"fill": "toself", "fillcolor": colour, "line_width": 0, "opacity": 0.15}
            figure.add_scatter(
                x=steps + steps[::-1],
                y=edge.tolist(),
                showlegend=False,
                hoverinfo="skip",
                **area,
                **shared,
            )
            figure.add_scatter(
                x=steps, y=mean.tolist(), line_color=colour, showlegend=not at, **shared
            )
    styled(figure, 60 + _PANEL_HEIGHT * rows).update_annotations(font_size=13)
    figure.update_xaxes(title={"text": x, "standoff": 8}, row=rows)
    figure.update_yaxes(title={"text": y, "standoff": 8}, col=1)
    return figure.update_layout(legend_y=1 + 0.1 * bool(titles) / rows)
