"""Renders a study's report and a sweep's leaderboard as self-contained HTML pages."""

import json
from collections import Counter
from collections.abc import Mapping
from html import escape
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from hpo.analysis.importances import importances
from hpo.reporting import charts, leaderboard
from hpo.reporting.curves import Charted, Curve
from hpo.reporting.formatter import Chart, formatter_for
from hpo.reporting.seed_chart import seed_chart
from hpo.reporting.sentences import unfinished_word
from hpo.reporting.templating import templates
from hpo.schemas.documents import StudyDocument
from hpo.schemas.run import Run
from hpo.schemas.sweeps import SweepDocument
from hpo.storage.study import Study
from trials.common.objectives import SCORE

_LISTED_FAILURES = 50
_NORMALISED = "Normalised score"


def figure_data(figures: Mapping[str, go.Figure | None]) -> dict[str, Any]:
    return {name: json.loads(figure.to_json()) for name, figure in figures.items() if figure}


def _test_charts(study: Study, curves: dict[str, Any] | None) -> list[Chart]:
    formatter = formatter_for(study.plan.kind.name)
    return formatter.charts(study.result, curves) if study.result and curves else []


def progress_figures(study: Study, trials: list[Run]) -> dict[str, go.Figure]:
    if study.plan.retrains or not any(trial.epochs or trial.usable for trial in trials):
        return {}
    plan, first = study.plan, study.plan.objectives.first
    unit = formatter_for(plan.kind.name).search_unit if first == SCORE else escape(first)
    unit = _NORMALISED if plan.suite else unit
    figures = {
        "history": charts.history(trials, plan.sign, unit),
        "curves": charts.learning_curves(trials, unit),
    }
    for figure in figures.values():
        figure.update_traces({"name": unfinished_word(study.state)}, {"name": "running"})
    return figures


def seed_figures(study: Study, curves: list[Curve]) -> dict[str, go.Figure]:
    if not curves:
        return {}
    plan, result = study.plan, study.result
    labels = {0: "winner", 1: "defaults"} if plan.retrains else {}
    if result and not labels:
        labels = {result.trial: f"trial {result.trial} (winner)"}
        labels = {f.trial: "defaults" for f in result.finalists if f.defaults} | labels
        labels = dict(sorted(labels.items(), key=lambda pair: pair[0] != result.trial))
    labels |= {each.trial: f"trial {each.trial}" for each in curves if each.trial not in labels}
    first, formatter = plan.objectives.first, formatter_for(plan.kind.name)
    x = "Environment steps" if plan.problem else "Step" if plan.runner.counts_steps else "Epoch"
    y = formatter.search_unit if first == SCORE else escape(first)
    return {"seeds": seed_chart(curves, labels, x, y)}


def _search_figures(study: Study, trials: list[Run]) -> dict[str, go.Figure]:
    plan, result, leader = study.plan, study.result, study.progress.leader
    formatter, objectives, figures = formatter_for(plan.kind.name), plan.objectives, {}
    if plan.retrains:
        return {}
    objective = None if objectives.first == SCORE else escape(objectives.first)
    if result and result.was_rerun:
        tested = result.model_copy(update={"test": None}) if objective else result
        unit = _NORMALISED if plan.suite else objective or formatter.unit
        figures["finalists"] = charts.finalists(tested, unit)
    figures |= progress_figures(study, trials)
    if study.progress.front and objectives.several:
        figures["front"] = charts.front(trials, study.progress.front, objectives)
    if measured := charts.metrics(trials, leader.best.number if leader else None):
        figures["metrics"] = measured
    if shares := importances(trials, plan.space, plan.scoring):
        conditional = {each.name for each in plan.space.dimensions if each.active_when}
        figures["importances"] = charts.importances(shares, conditional)
    return figures


def report_figures(charted: Charted, own: list[Chart] | None = None) -> dict[str, go.Figure]:
    study, trials, test, curves = charted
    figures = {chart.name: chart.figure for chart in own or _test_charts(study, test)}
    return figures | seed_figures(study, curves) | _search_figures(study, trials)


def render_report(charted: Charted, document: StudyDocument, back: str | None) -> str:
    """Takes the address of the study's page to link `back` to, where a service shows the report."""
    own, trials = _test_charts(charted.study, charted.test), charted.trials
    figures = report_figures(charted, own)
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
