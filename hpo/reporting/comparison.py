"""Sets studies side by side, and finds what differs between them."""

from collections.abc import Mapping, Sequence
from typing import Any

from hpo.reporting import sentences
from hpo.reporting.formatter import headline
from hpo.schemas.documents import Comparison, StudyDocument
from trials.common.choices import same
from trials.common.fields import leaves_of

_SOURCES = ("kind", "env", "data", "dataset", "symbol", "symbols", "trainer")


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
    metrics = chosen.metrics if chosen else {}
    return {
        "state": study.state,
        "result": headline(study),
        "held-out score": sentences.held_out(study),
        "test period": sentences.period(study),
        "tuning gain": sentences.with_interval(gain.score, gain.low, gain.high) if gain else "",
        "search's best": sentences.best_score(study) if study.best else "",
        "trials": sentences.trial_counts(study),
        "time": sentences.duration(study.seconds),
        **{f"metrics.{name}": sentences.value_text(value) for name, value in metrics.items()},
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
