"""Sums up many runs of sweeps at once, reading few of their studies."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from hpo.domain.documents import StudyState
from hpo.domain.study import iso_time
from hpo.domain.sweep import Run
from hpo.results.standings import sweep_document, sweep_state
from hpo.store import schema, sweeps


@dataclass(frozen=True)
class SweepSummary:
    name: str
    run: int
    owner: str
    created: str
    state: StudyState
    states: Counter[StudyState]
    edges: int

    @property
    def outcome(self) -> str:
        failed = self.states["failed"]
        said = f"run {self.run} {self.state}"
        said += f", {failed} of {self.states.total()} failed" * bool(failed)
        return said + f", {self.edges} with an edge after correction" * bool(self.edges)


def summaries(connection: Connection, runs: list[Run]) -> list[SweepSummary]:
    columns, states = schema.studies.c, defaultdict[int, Counter[StudyState]](Counter)
    listed = columns.sweep_id.in_([run.id for run in runs])
    counting = select(columns.sweep_id, columns.state, func.count()).where(listed)
    for run_id, state, count in connection.execute(counting.group_by("sweep_id", "state")):
        states[run_id][state] = count
    with_edge = listed, columns.result.like('{"verdict":"edge"%')
    hopeful = set(connection.scalars(select(columns.sweep_id).where(*with_edge)))

    def summary(run: Run) -> SweepSummary:
        edges, own = 0, states[run.id]
        if run.id in hopeful:
            entries = sweep_document(run, sweeps.studies_of(connection, run), {}).studies
            edges = sum(entry.corrected_verdict == "edge" for entry in entries)
        facts = run.name, run.number, run.owner, iso_time(run.created)
        return SweepSummary(*facts, sweep_state(list(own)), own, edges)

    return list(map(summary, runs))
