"""A sweep's and a schedule's documents, with verdicts corrected for the size of the sweep."""

from typing import Any

from pydantic import BaseModel, Field

from hpo.domain.documents import StudyDocument, StudyState, Verdict
from hpo.domain.study import Study, iso_time
from hpo.domain.sweep import Firing, Run

_LEVEL = 0.05


class Entry(StudyDocument):
    cell: str = Field(description="Its name in the sweep, the same in every run.")
    values: dict[str, Any] = Field(description="What the matrix set.")
    corrected_verdict: Verdict | None = Field(description="Allowing for the size of the sweep.")
    corrected_p_value: float | None
    previous_verdict: Verdict | None = Field(description="The cell's verdict in the run before.")


class SweepDocument(BaseModel):
    name: str
    state: StudyState
    run: int
    spec: dict[str, Any]
    created: str
    studies: list[Entry] = Field(description="Best first.")


class ScheduleDocument(BaseModel):
    name: str
    state: str = Field(description="`active` or `paused`.")
    cron: str
    timezone: str
    next_firing: str | None
    last_outcome: str | None = Field(description="The last firing and its run, in words.")
    runs: int
    firings: list[Firing] = Field(description="Newest first.")
    spec: dict[str, Any]


def holm(p_values: list[float], tests: int) -> list[float]:
    """Holm's step-down correction. Of `tests` in all, those without a p-value count as 1."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for place, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = corrected[index] = min(1.0, max(highest, (tests - place) * p_values[index]))
    return corrected


def sweep_state(states: list[StudyState]) -> StudyState:
    """One study that fails does not fail the sweep."""
    present = set(states)
    if len(present) == 1:
        return states[0]
    if present & {"queued", "running"}:
        return "running"
    return next((each for each in ("paused", "cancelled") if each in present), "finished")


def sweep_document(
    run: Run, studies: list[Study], before: dict[str, Verdict | None]
) -> SweepDocument:
    """`before` has the verdict of each cell in the previous run."""
    tested = {s.name: s.result.sealed.p_value for s in studies if s.result and s.result.sealed}
    # Deleting a study does not undo its try.
    tests = len(run.body.cells) - sum(study.plan.market is None for study in studies)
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
    )


def _standing(study: Study) -> tuple[int, float, int]:
    result, leader, sign = study.result, study.tally.leader, study.plan.sign
    if result:
        score = result.test.score if result.test else result.validation.score
        return 2 + (result.verdict == "edge"), sign * score, -study.id
    return (1, sign * leader.best.score, -study.id) if leader else (0, 0, -study.id)
