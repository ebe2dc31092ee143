"""Checks a whole sweep, reads its files, and stores a run of it in one transaction."""

import glob
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from hpo.config import matrix
from hpo.config.sweep_file import SweepSpec
from hpo.schemas.errors import ConflictError, NotFoundError, UnavailableError
from hpo.schemas.sweeps import Cell, RunBody, SweepRun
from hpo.service import export, lifecycle
from hpo.service.context import Context
from hpo.service.planning import Draft, Planner, check_spec
from hpo.service.warm_start import warmed
from hpo.storage import optuna_rows, sweeps
from hpo.storage.change import add_study
from hpo.storage.database import seconds_now
from hpo.storage.study import Study
from hpo.sweeps.champions import champions
from trials.common.errors import InputError, shown
from trials.common.fields import check_name, validated
from trials.common.files import replacing
from trials.common.task import NO_SNAPSHOT


@dataclass(frozen=True)
class CellDraft:
    key: str
    values: matrix.Values
    draft: Draft
    error: str | None = None

    @property
    def content(self) -> str | None:
        return self.error or self.draft.plan.task.content_hash


@dataclass(frozen=True)
class SweepDraft:
    spec: SweepSpec
    written: dict[str, Any]
    cells: list[CellDraft]
    files: list[str]
    resting: tuple[str, ...] = ()
    """The keys of further cells, which its run leaves out."""

    @property
    def errors(self) -> dict[str, str]:
        return {cell.key: cell.error for cell in self.cells if cell.error}

    def has_data_of(self, run: SweepRun) -> bool:
        """Says whether every cell has the same data as it had in `run`.

        A file that was reported as unreadable, and has been missing since, is no change.
        """
        now = {cell.key: cell.content for cell in self.cells if cell.key not in run.body.resting}
        return now == {c.key: c.content for c in run.body.cells if c.key in now or not c.unread}

    def edits_since(self, studies: Iterable[tuple[SweepRun, str, Study]]) -> list[str]:
        """Names the trainers' files that have changed since these `cell_studies` began."""
        now = {cell.key: cell.draft.plan.runner for cell in self.cells}
        pairs = ((now[key], study.plan.runner) for _, key, study in studies if key in now)
        return [name for task, earlier in pairs for name in task.changes_since(earlier)]


def check_sweep(written: dict[str, Any], context: Context) -> SweepSpec:
    spec = validated(SweepSpec, written)
    check_name(spec.name, "name", context.limits.name_length)
    return spec


def draft_sweep(
    written: dict[str, Any],
    context: Context,
    folder: Path | None,
    expected: list[str] | None = None,
) -> SweepDraft:
    """Checks a sweep, and drafts a study for each of its cells.

    `folder` is that of a local sweep file, or None for a request. `expected` is given when a
    schedule fires, and lists the files that the globs matched last time. A file that cannot be read
    then fails only its own study, where otherwise the whole sweep is refused.
    """
    spec, planner, matched = check_sweep(written, context), Planner(context, folder), []

    def match(pattern: str) -> list[str]:
        if not glob.has_magic(pattern):
            return [pattern]
        found = planner.origin.matching(pattern)
        matched.extend(found)
        missing = [path for path in expected or () if Path(path).match(pattern)]
        if not found and not missing:
            raise InputError(f"{matrix.DATA} is {shown(pattern)}, which matches no file. Check it.")
        return sorted({*found, *missing})

    axes = matrix.axes(spec, match)
    combinations = matrix.cells(axes, context.limits, lambda: _cells_so_far(context, spec.name))
    cells = []
    for key, values in combinations:  # All are checked before any file is read.
        file = matrix.study_file(spec, values, "cell")
        try:
            cells.append(CellDraft(key, values, check_spec(file, context)))
        except InputError as error:
            raise _in_cell(values, error) from None
    for place, cell in enumerate(cells):
        try:
            cells[place] = replace(cell, draft=planner.snapshot(cell.draft))
        except UnavailableError:
            raise
        except InputError as error:
            if expected is None:
                raise _in_cell(cell.values, error) from None
            cells[place] = failed(cell, str(error))
    return SweepDraft(spec, written, cells, matched)


def _cells_so_far(context: Context, name: str) -> set[str]:
    with context.database.reading() as connection:
        last = sweeps.find_run(connection, name)
    return {*(cell.key for cell in last.body.cells), *last.body.resting} if last else set()


def _in_cell(values: matrix.Values, error: InputError) -> InputError:
    where = ", ".join(f"matrix.{name} = {shown(value)}" for name, value in values.items())
    return InputError(f"In the study with {where}: {error}" if where else f"In `study`: {error}")


def failed(cell: CellDraft, error: str) -> CellDraft:
    plan = cell.draft.plan.changed(task=NO_SNAPSHOT)
    return replace(cell, draft=Draft(cell.draft.written, plan), error=error)


def named(cell: CellDraft, name: str) -> Draft:
    plan = cell.draft.plan
    renamed = plan.model_copy(update={"spec": plan.spec.model_copy(update={"name": name})})
    return replace(cell.draft, written={**cell.draft.written, "name": name}, plan=renamed)


def store_run(
    context: Context,
    draft: SweepDraft,
    number: int,
    owner: str,
    first: Callable[[Connection], None],
    now: float | None = None,
) -> None:
    """Stores run `number` of a sweep with all of its studies, or else stores nothing.

    `first` is called at the start of the transaction.
    """
    name, made = draft.spec.name, []
    keys = [cell.key for cell in draft.cells]
    with context.database.reading() as connection:
        now = now or seconds_now(connection)
        reigning = champions(connection, name, now, keys)
        names = {key: _free_name(connection, context, name, key, number) for key in keys}
        sources = latest(
            connection, name, keys * draft.spec.warm_start, lambda s: s.progress.leader
        )
    with ExitStack() as unstored:
        try:
            for cell in draft.cells:
                own = named(cell, names[cell.key])
                if cell.key in sources and not cell.error:
                    own = replace(own, plan=warmed(context, own.plan, sources[cell.key][1].name))
                made.append(study := lifecycle.new_study(context, own, unstored))
                if cell.error:
                    study.fail(cell.error)
                elif cell.key in reigning:
                    _bring_champion(context, study, reigning[cell.key].study)
            cells = [
                Cell(
                    key=c.key,
                    values=c.values,
                    study=s.name,
                    content=c.content,
                    unread=bool(c.error),
                )
                for c, s in zip(draft.cells, made, strict=True)
            ]
            with context.database.writing() as connection:
                first(connection)
                body = RunBody(
                    written=draft.written,
                    cells=cells,
                    keep=draft.spec.runs_kept,
                    resting=draft.resting,
                )
                run_id = sweeps.add_run(connection, name, number, body, owner, now)
                for study in made:
                    study.sweep_id, study.owner = run_id, owner
                    add_study(connection, study)
        except UnavailableError:
            raise  # The commit may have gone through, so the files must stay.
        except Exception:
            for study in made:
                lifecycle.remove_files(context, study)
            unstored.close()
            raise


def _free_name(connection: Connection, context: Context, sweep: str, cell: str, run: int) -> str:
    """Anyone may have taken the usual name, which must not stop the sweep."""
    name = matrix.study_name(sweep, cell, run, context.limits)
    while optuna_rows.has_study(connection, name):
        name = matrix.study_name(sweep, f"{cell}-{uuid.uuid4().hex[:6]}", run, context.limits)
    return name


def _bring_champion(context: Context, study: Study, champion: str) -> None:
    """Copies the champion's policy to the study, whose test will score it on the newer bars."""
    path = context.home.study(study.uid).champion
    # A champion whose files are gone must not cost the night's run.
    with (
        suppress(ConflictError, NotFoundError),
        replacing(path) as temporary,
        temporary.open("wb") as file,
    ):
        export.write_policy(context, champion, file)


def cell_studies(
    connection: Connection, runs: Iterable[SweepRun]
) -> Iterable[tuple[SweepRun, str, Study]]:
    """Yields each study of the runs, with its run and its cell's key."""
    for run in runs:
        keys = {cell.study: cell.key for cell in run.body.cells}
        yield from ((run, keys[study.name], study) for study in sweeps.studies_of(connection, run))


def latest(
    connection: Connection,
    name: str,
    keys: Iterable[str],
    wanted: Callable[[Study], object] = bool,
) -> dict[str, tuple[SweepRun, Study]]:
    """Maps each of these cells to its newest study that had its data, and that is `wanted`."""
    lacking, found = set(keys), {}
    for run in sweeps.runs_of(connection, name) if lacking else ():
        if read := lacking & {cell.key for cell in run.body.cells if not cell.unread}:
            for _, key, study in cell_studies(connection, [run]):
                if key in read and wanted(study):
                    found[key] = run, study
                    lacking.remove(key)
    return found
