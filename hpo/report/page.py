"""Renders a study's report and a sweep's leaderboard as self-contained HTML pages."""

import json
from collections import Counter
from collections.abc import Mapping
from html import escape
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from hpo.domain.documents import StudyDocument
from hpo.domain.leaderboard import SweepDocument
from hpo.domain.study import Study
from hpo.domain.trial import Trial
from hpo.report import leaderboard
from hpo.report.templating import templates
from hpo.results import charts, metric_charts
from hpo.results.meaning import Chart, meaning_for
from hpo.results.sentences import unfinished_word
from hpo.search.importances import importances
from trials.goals import SCORE

_LISTED_FAILURES = 50


def figure_data(figures: Mapping[str, go.Figure | None]) -> dict[str, Any]:
    return {name: json.loads(figure.to_json()) for name, figure in figures.items() if figure}


def _test_charts(study: Study, curves: dict[str, Any] | None) -> list[Chart]:
    meaning = meaning_for(study.plan.kind.name)
    return meaning.charts(study.result, curves) if study.result and curves else []


def progress_figures(study: Study, trials: list[Trial]) -> dict[str, go.Figure]:
    if not any(trial.epochs or trial.usable for trial in trials):
        return {}
    plan, first = study.plan, study.plan.goal.first
    unit = meaning_for(plan.kind.name).search_unit if first == SCORE else escape(first)
    figures = {
        "history": charts.history(trials, plan.sign, unit),
        "curves": charts.learning_curves(trials, unit),
    }
    for figure in figures.values():
        figure.update_traces({"name": unfinished_word(study.state)}, {"name": "running"})
    return figures


def _search_figures(study: Study, trials: list[Trial]) -> dict[str, go.Figure]:
    plan, result, leader = study.plan, study.result, study.tally.leader
    meaning, goal, figures = meaning_for(plan.kind.name), plan.goal, {}
    objective = None if goal.first == SCORE else escape(goal.first)
    if result and result.was_rerun:
        tested = result.model_copy(update={"test": None}) if objective else result
        figures["finalists"] = charts.finalists(tested, objective or meaning.unit)
    figures |= progress_figures(study, trials)
    if study.tally.front and goal.several:
        figures["front"] = metric_charts.front(trials, study.tally.front, goal)
    if measured := metric_charts.metrics(trials, leader.best.number if leader else None):
        figures["metrics"] = measured
    if shares := importances(trials, plan):
        conditional = {each.name for each in plan.space.dimensions if each.active_when}
        figures["importances"] = charts.importances(shares, conditional)
    return figures


def report_figures(
    study: Study, trials: list[Trial], curves: dict[str, Any] | None
) -> dict[str, go.Figure]:
    own = {chart.name: chart.figure for chart in _test_charts(study, curves)}
    return own | _search_figures(study, trials)


def render_report(
    study: Study,
    document: StudyDocument,
    trials: list[Trial],
    curves: dict[str, Any] | None,
    back: str | None,
) -> str:
    """Takes the address of the study's page to link `back` to, where a service shows the report."""
    own = _test_charts(study, curves)
    figures = {chart.name: chart.figure for chart in own} | _search_figures(study, trials)
    return (
        templates()
        .get_template("report.html")
        .render(
            study=document,
            figures=figure_data(figures),
            plotly=get_plotlyjs(),
            own=own,
            back=back,
            charted=len(trials),
            endings=Counter(trial.reason for trial in trials if trial.reason).most_common(),
            failed=[trial for trial in trials if trial.state == "failed"][-_LISTED_FAILURES:],
        )
    )


def render_leaderboard(sweep: SweepDocument) -> str:
    figures = figure_data({"intervals": leaderboard.intervals(sweep)})
    template = templates().get_template("leaderboard.html")
    return template.render(sweep=sweep, figures=figures, plotly=get_plotlyjs())
