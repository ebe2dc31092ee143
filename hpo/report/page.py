"""Renders a study's report and a sweep's leaderboard as self-contained HTML pages."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from hpo.domain.leaderboard import SweepDocument
from hpo.domain.study import Study
from hpo.domain.trial import Trial
from hpo.report import leaderboard
from hpo.report.templating import templates
from hpo.results import charts
from hpo.results.meaning import meaning_for
from hpo.search.importances import importances

_LISTED_FAILURES = 50


def figure_data(figures: Mapping[str, go.Figure | None]) -> dict[str, Any]:
    return {name: json.loads(figure.to_json()) for name, figure in figures.items() if figure}


def render_report(study: Study, trials: list[Trial], curves: dict[str, Any] | None) -> str:
    plan, result = study.plan, study.result
    meaning = meaning_for(plan.kind.name)
    own = meaning.charts(result, curves) if result and curves else []
    figures, unit = {chart.name: chart.figure for chart in own}, meaning.search_unit
    if result and result.was_rerun:
        figures["finalists"] = charts.finalists(result, meaning.unit)
    if trials:
        figures["history"] = charts.history(trials, plan.sign, unit)
        figures["curves"] = charts.learning_curves(trials, unit)
    if shares := importances(trials, plan):
        conditional = {each.name for each in plan.space.dimensions if each.active_when}
        figures["importances"] = charts.importances(shares, conditional)
    return (
        templates()
        .get_template("report.html")
        .render(
            study=study.document(),
            figures=figure_data(figures),
            plotly=get_plotlyjs(),
            own=own,
            charted=len(trials),
            endings=Counter(trial.reason for trial in trials if trial.reason).most_common(),
            failed=[trial for trial in trials if trial.state == "failed"][-_LISTED_FAILURES:],
        )
    )


def render_leaderboard(sweep: SweepDocument) -> str:
    figures = figure_data({"intervals": leaderboard.intervals(sweep)})
    template = templates().get_template("leaderboard.html")
    return template.render(sweep=sweep, figures=figures, plotly=get_plotlyjs())
