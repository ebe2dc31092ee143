"""Sets studies side by side: any two or more, or those of a sweep with corrected verdicts."""

from collections.abc import Mapping, Sequence
from typing import Any

from hpo.reporting import sentences
from hpo.reporting.formatter import formatter_for, formatter_of, headline
from hpo.schemas.documents import Comparison, StudyDocument, StudyState, Verdict
from hpo.schemas.sweeps import Entry, SweepDocument, SweepRun
from hpo.storage.study import Study, iso_time
from trials.common.choices import same
from trials.common.fields import leaves_of
from trials.common.task import NO_SNAPSHOT

_SOURCES = ("kind", "env", "data", "dataset", "symbol", "symbols", "trainer")
_LEVEL = 0.05


def compared(studies: list[StudyDocument]) -> Comparison:
    settings = [dict(leaves_of(study.settings | {"name": None})) for study in studies]
    chosen = [study.result or study.best for study in studies]
    return Comparison(
        studies=studies,
        differences=_differing(settings),
        params=_differing([each.params if each else {} for each in chosen]),
        warnings=_warnings(studies),
    )


def result_rows(studies: Sequence[StudyDocument]) -> dict[str, list[str]]:
    """Words the results, with a row for each fact and a cell for each study."""
    columns = [_facts(study) for study in studies]
    labels = dict.fromkeys(label for column in columns for label, text in column.items() if text)
    return {label: [column.get(label, "") for column in columns] for label in labels}


def _facts(study: StudyDocument) -> dict[str, str]:
    chosen, gain = study.result or study.best, study.result and study.result.tuning_gain
    metrics, source = chosen.metrics if chosen else {}, sentences.metrics_source(study)
    tested = formatter_of(study).test_figures(study.result) if study.result else {}
    return {
        "state": study.state,
        "result": headline(study),
        "held-out score": sentences.held_out(study),
        "test period": sentences.period(study),
        **{f"{name}, in the test": text for name, text in tested.items()},
        "tuning gain": sentences.with_interval(gain.score, gain.low, gain.high) if gain else "",
        "search's best": sentences.best_score(study) if study.best else "",
        "trials": sentences.trial_counts(study),
        "time": sentences.duration(study.seconds),
        **{f"{name}, {source}": sentences.value_text(value) for name, value in metrics.items()},
    }


def _differing(columns: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    rows = {key: [each.get(key) for each in columns] for column in columns for key in column}
    return {key: row for key, row in rows.items() if not all(same(row[0], cell) for cell in row)}


def _warnings(studies: Sequence[StudyDocument]) -> list[str]:
    said = sentences.leaderboard_warnings(studies)
    tasks = [{key: study.settings["task"].get(key) for key in _SOURCES} for study in studies]
    if differing := _differing(tasks):
        said.append(f"task.{next(iter(differing))} differs, so the scores may not compare.")
    if len({(sentences.first_objective(s), sentences.sign_of(s)) for s in studies}) > 1:
        said.append("These studies pursued different objectives.")
    return said


def holm(p_values: list[float], tests: int) -> list[float]:
    """Applies Holm's step-down correction for `tests` tests. Those without a p-value count as 1."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for place, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = corrected[index] = min(1.0, max(highest, (tests - place) * p_values[index]))
    return corrected


def sweep_state(states: list[StudyState]) -> StudyState:
    """Derives a sweep's state from its studies'. It has failed only if all of them have."""
    present = set(states)
    if len(present) == 1:
        return states[0]
    if present & {"queued", "running"}:
        return "running"
    return next((each for each in ("paused", "cancelled") if each in present), "finished")


def sweep_document(
    run: SweepRun, studies: list[Study], before: dict[str, Verdict | None]
) -> SweepDocument:
    """Builds a run's leaderboard. `before` has the verdict of each cell in the previous run."""
    formatters = {study.name: formatter_for(study.plan.kind.name) for study in studies}
    p_values = {s.name: formatters[s.name].p_value(s.result) for s in studies if s.result}
    tested = {name: p_value for name, p_value in p_values.items() if p_value is not None}
    # A deleted study still counts as a test, but one whose data could not be read does not.
    untried = [
        s for s in studies if not formatters[s.name].gives_verdict or s.plan.task == NO_SNAPSHOT
    ]
    # A resting cell counts too, or one that is searched alone would pass too easily.
    tests = len(run.body.cells) + len(run.body.resting) - len(untried)
    corrected = dict(zip(tested, holm(list(tested.values()), tests), strict=True))
    cells = {cell.study: cell for cell in run.body.cells}
    entries = []
    for study in sorted(studies, key=_standing, reverse=True):
        cell, p_value, verdict = cells[study.name], corrected.get(study.name), None
        if study.result and p_value is not None:
            verdict = study.result.verdict if p_value <= _LEVEL else "no_edge"
        entries.append(
            Entry(
                **dict(study.document()),
                cell=cell.key,
                values=cell.values,
                corrected_verdict=verdict,
                corrected_p_value=p_value,
                previous_verdict=before.get(cell.key),
            )
        )
    return SweepDocument(
        name=run.name,
        state=sweep_state([study.state for study in studies]),
        run=run.number,
        spec=run.body.written,
        created=iso_time(run.created),
        studies=entries,
        owner=run.owner,
    )


def _standing(study: Study) -> tuple[int, float, int]:
    result, leader, sign = study.result, study.progress.leader, study.plan.sign
    if result:
        score = result.headline_score
        return 2 + (result.verdict == "edge"), (1 if result.test else sign) * score, -study.id
    return (1, sign * leader.best.score, -study.id) if leader else (0, 0, -study.id)
