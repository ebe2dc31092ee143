"""Serves sweeps from the database, with the methods that the client has for those on a server."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, delete, exc, func, select, update

from hpo.config import yaml_files
from hpo.reporting.comparison import sweep_document, sweep_state
from hpo.schemas.documents import StudyState
from hpo.schemas.errors import ConflictError, NotFoundError
from hpo.schemas.page import Page
from hpo.schemas.sweeps import SweepDocument, SweepRun
from hpo.service import lifecycle
from hpo.service.changes import SWEEP_BUDGET_KEYS, is_extension, sweep_changes
from hpo.service.context import Context
from hpo.service.redaction import Redactor
from hpo.service.studies import position
from hpo.storage import audit, schema, sweeps
from hpo.storage.study import Study, iso_time
from hpo.sweeps import drafting, freshness
from trials.common.errors import InputError
from trials.market.data.segments import Listing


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


def summaries(connection: Connection, runs: list[SweepRun]) -> list[SweepSummary]:
    columns, states = schema.studies.c, defaultdict[int, Counter[StudyState]](Counter)
    listed = columns.sweep_id.in_([run.id for run in runs])
    counting = select(columns.sweep_id, columns.state, func.count()).where(listed)
    for run_id, state, count in connection.execute(counting.group_by("sweep_id", "state")):
        states[run_id][state] = count
    with_edge = listed, columns.result.like('{"verdict":"edge"%')
    hopeful = set(connection.scalars(select(columns.sweep_id).where(*with_edge)))

    def summary(run: SweepRun) -> SweepSummary:
        edges, own = 0, states[run.id]
        if run.id in hopeful:
            entries = sweep_document(run, sweeps.studies_of(connection, run), {}).studies
            edges = sum(entry.corrected_verdict == "edge" for entry in entries)
        facts = run.name, run.number, run.owner, iso_time(run.created)
        return SweepSummary(*facts, sweep_state(list(own)), own, edges)

    return list(map(summary, runs))


def describe(connection: Connection, run: SweepRun) -> SweepDocument:
    previous = sweeps.find_run(connection, run.name, run.number - 1)
    earlier = drafting.cell_studies(connection, [previous] if previous else [])
    before = {key: study.result.verdict for _, key, study in earlier if study.result}
    return sweep_document(run, sweeps.studies_of(connection, run), before)


class Sweeps:
    def __init__(self, context: Context) -> None:
        self.context = context

    def submit_sweep_file(self, path: Path, *, force: bool = False) -> SweepDocument:
        """Creates or extends the sweep. If its last run has ended, new inputs start the next."""
        written = yaml_files.read_file(path, self.context.limits)
        return self.submit_sweep(written, path.resolve().parent, may_change=True, force=force)[0]

    def submit_sweep(
        self, written: dict[str, Any], folder: Path | None, *, may_change: bool, force: bool = False
    ) -> tuple[SweepDocument, bool]:
        """Submits a sweep. Returns its latest run, and whether that run is new.

        `folder` is that of a local sweep file, or None for a request. `may_change` allows a larger
        budget, or a next run on new data, and `force` allows that data to be shorter than it was.
        """
        draft = drafting.draft_sweep(written, self.context, folder)
        name = draft.spec.name
        with self.context.database.reading() as connection:
            last = sweeps.find_run(connection, name)
            going = last is not None and sweeps.is_going(connection, last)
            edits = draft.edits_since(drafting.cell_studies(connection, [last] if last else []))
            scheduled = sweeps.find_schedule(connection, name)
        actor, held = self.context.actor, last or scheduled
        if held:
            actor.require_owner("sweep", name, held.owner, creating=not may_change)
        if held and not last and sweep_changes(held.body.written, written):
            raise ConflictError(
                f"The schedule {name!r} makes another sweep of this name, and its `keep` would "
                "remove this one's files. Use another name."
            )
        changes = sweep_changes(last.body.written, written) if last else set()
        fresh = last is not None and (edits or not draft.has_data_of(last))
        if refused := changes - (SWEEP_BUDGET_KEYS if may_change else set()):
            raise ConflictError(
                f"The sweep {name!r} exists, and differs in {', '.join(sorted(refused)[:10])}. "
                "Only its budget can be raised, by `hpo sweep run` or PATCH. Use another name."
            )
        if last is None or (may_change and fresh and not going):
            if not force:
                self._refuse_cut_files(draft, scheduled.body.seen if scheduled else {})
            try:
                before = last.number if last else scheduled.body.deleted_runs if scheduled else 0
                number, owner = before + 1, held.owner if held else actor.name
                recording = partial(self._record, action="run", name=name)
                drafting.store_run(self.context, draft, number, owner, recording)
                return self.sweep(name), True
            except (exc.IntegrityError, ConflictError) as error:
                with self.context.database.reading() as connection:
                    # Otherwise another request for the same name got there first.
                    if sweeps.find_run(connection, name) == last and isinstance(error, InputError):
                        raise
                return self.submit_sweep(written, folder, may_change=may_change, force=force)
        if changes and edits:
            raise ConflictError(
                f"Run {last.number} of {name!r} is unfinished, and its trainer has changed, so it "
                "cannot be extended. Undo the edit, or cancel the run and start the next."
            )
        if changes:
            self._extend(draft, last)
        return self.sweep(name), False

    def _refuse_cut_files(self, draft: drafting.SweepDraft, seen: dict[str, list[Listing]]) -> None:
        with self.context.database.reading() as connection:
            searches = drafting.latest(connection, draft.spec.name, (c.key for c in draft.cells))
        for cell in freshness.without_cut_files(draft, searches, seen).cells:
            if cell.error:
                raise InputError(f"In the cell {cell.key}: {cell.error}")

    def _record(self, connection: Connection, action: str, name: str) -> None:
        audit.record(connection, self.context.actor, action, "sweep", name)

    def _extend(self, draft: drafting.SweepDraft, run: SweepRun) -> None:
        draft = replace(draft, cells=[c for c in draft.cells if c.key not in run.body.resting])
        if not draft.has_data_of(run):
            raise ConflictError(
                f"Run {run.number} of {run.name!r} is unfinished, and its bars have changed, so it "
                "cannot be extended. Let it finish with its old budget, or cancel it."
            )
        names = {cell.key: cell.study for cell in run.body.cells}
        drafts = {names[cell.key]: drafting.named(cell, names[cell.key]) for cell in draft.cells}
        with self.context.database.reading() as connection:
            studies = sweeps.studies_of(connection, run)
        for study in studies:  # Refuses before any of them is changed.
            is_extension(
                study, drafts[study.name].written, drafts[study.name].plan, may_extend=True
            )
        for study in studies:
            lifecycle.submit(self.context, drafts[study.name], may_extend=True)
        body = run.body.model_copy(update={"written": draft.written}).model_dump_json()
        with self.context.database.writing() as connection:
            connection.execute(
                update(schema.sweeps).filter_by(id=run.id), {"body": body, "ended": None}
            )
            self._record(connection, "extend", run.name)

    def sweep(self, name: str, run: int | None = None) -> SweepDocument:
        with self.context.database.reading() as connection:
            return self._described(connection, sweeps.run(connection, name, run))

    def _described(self, connection: Connection, run: SweepRun) -> SweepDocument:
        return Redactor(self.context).document(describe(connection, run))

    def sweeps(self, limit: int = 100, cursor: str | None = None) -> Page[SweepDocument]:
        """Returns the latest run of each sweep, newest first."""
        before = position(cursor)
        older = [] if before is None else [schema.sweeps.c.id < before]
        with self.context.database.reading() as connection:
            found = sweeps.runs_where(connection, sweeps.is_latest(), *older, limit=limit + 1)
            items = [self._described(connection, run) for run in found[:limit]]
        return Page(items=items, next=str(found[limit - 1].id) if len(found) > limit else None)

    def recent_runs(self, name: str, count: int) -> list[SweepDocument]:
        with self.context.database.reading() as connection:
            return [
                self._described(connection, run) for run in sweeps.runs_of(connection, name, count)
            ]

    def pause_sweep(self, name: str) -> SweepDocument:
        return self._each(name, lifecycle.pause)

    def resume_sweep(self, name: str) -> SweepDocument:
        return self._each(name, lifecycle.resume)

    def cancel_sweep(self, name: str) -> SweepDocument:
        return self._each(name, lifecycle.cancel)

    def _each(self, name: str, act: Callable[[Context, str], Study]) -> SweepDocument:
        sweep = self.sweep(name)
        self.context.actor.require_owner("sweep", name, sweep.owner)
        for study in sweep.studies:
            if study.state != "finished":
                with suppress(ConflictError, NotFoundError):  # Its state does not allow it.
                    act(self.context, study.name)
        after = self.sweep(name)
        if {s.name: s.state for s in after.studies} != {s.name: s.state for s in sweep.studies}:
            with self.context.database.writing() as connection:
                self._record(connection, act.__name__, name)
        return after

    def delete_sweep(self, name: str) -> None:
        """Deletes every run of the sweep, with its studies and their files."""
        with self.context.database.reading() as connection:
            self.context.actor.require_owner("sweep", name, sweeps.run(connection, name).owner)
            runs = sweeps.runs_of(connection, name)
            studies = [study for _, _, study in drafting.cell_studies(connection, runs)]
        for study in studies:
            with suppress(NotFoundError):
                lifecycle.delete(self.context, study.name)
        with self.context.database.writing() as connection:
            if schedule := sweeps.find_schedule(connection, name, lock=True):
                schedule.body.deleted_runs = runs[0].number
                sweeps.save_schedule(connection, schedule)
            listed = schema.sweeps.c.id.in_([run.id for run in runs])
            connection.execute(delete(schema.sweeps).where(listed))
            self._record(connection, "delete", name)
