"""Checks a whole sweep, reads its files, and stores a run of it in one transaction."""

import glob
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from hpo.domain.errors import UnavailableError
from hpo.domain.plan import PinnedMarket, Plan
from hpo.domain.spec import MarketSpec
from hpo.domain.study import Study
from hpo.domain.sweep import Cell, Run, RunBody
from hpo.service import lifecycle
from hpo.service.context import Context
from hpo.service.markets import data_path, pin_market
from hpo.service.planning import Draft, check_spec, draft_study
from hpo.service.warm_start import warmed
from hpo.specs import matrix
from hpo.specs.sweep_file import SweepSpec
from hpo.store import studies, sweeps
from trials.bars.series import Bars
from trials.errors import InputError, shown
from trials.fields import check_name, validated
from trials.files import with_home

_RUNS_TO_LEARN_FROM = 10


@dataclass(frozen=True)
class CellDraft:
    key: str
    values: matrix.Values
    draft: Draft
    error: str | None = None
    """Why its study cannot run. Only a schedule's firing lets that pass."""

    @property
    def content(self) -> str | None:
        market = self.draft.plan.market
        return self.error or (market.content_hash if market else None)


@dataclass(frozen=True)
class SweepDraft:
    spec: SweepSpec
    written: dict[str, Any]
    cells: list[CellDraft]
    files: list[str]
    """What its globs matched."""

    def has_data_of(self, run: Run) -> bool:
        """A file that was reported as unreadable, and has stayed away since, is no change."""
        now = {cell.key: cell.content for cell in self.cells}
        return now == {c.key: c.content for c in run.body.cells if c.key in now or not c.unread}

    @property
    def sees_all_data(self) -> bool:
        """Nobody can say that what a trainer command reads is unchanged."""
        return all(cell.content for cell in self.cells)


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
    """`expected` is given at a firing: the files that its globs matched last time.

    A file that cannot be read then fails its own study, where otherwise it refuses the sweep.
    """
    spec, matched = check_sweep(written, context), []

    def match(pattern: str) -> list[str]:
        if not glob.has_magic(pattern):
            return [pattern]
        found = _glob(pattern, context, folder)
        matched.extend(found)
        missing = [path for path in expected or () if Path(path).match(pattern)]
        if not found and not missing:
            raise InputError(f"{matrix.DATA} is {shown(pattern)}, which matches no file. Check it.")
        return sorted({*found, *missing})

    combinations = matrix.cells(matrix.axes(spec, match), context.limits)
    files = [matrix.study_file(spec, values, "cell") for _, values in combinations]
    for (key, values), file in zip(combinations, files, strict=True):  # Before any file is read.
        try:
            check_spec(file, context)
        except InputError as error:
            raise _in_cell(key, values, error) from None
    pinned = cache(lambda task: pin_market(MarketSpec.model_validate_json(task), context, folder))

    def pin(task: MarketSpec) -> tuple[PinnedMarket, Bars]:
        return pinned(task.model_dump_json())

    cells = []
    for (key, values), file in zip(combinations, files, strict=True):
        try:
            cells.append(CellDraft(key, values, draft_study(file, context, folder, pin)))
        except UnavailableError:
            raise
        except InputError as error:
            if expected is None:
                raise _in_cell(key, values, error) from None
            cells.append(_failed(CellDraft(key, values, _bare(file, context)), str(error)))
    return SweepDraft(spec, written, cells, matched)


def _in_cell(key: str, values: matrix.Values, error: InputError) -> InputError:
    where = ", ".join(f"matrix.{name} = {shown(value)}" for name, value in values.items())
    return InputError(f"In the study with {where}: {error}" if where else f"In `study`: {error}")


def _bare(file: dict[str, Any], context: Context) -> Draft:
    spec, space = check_spec(file, context)
    return Draft(file, Plan(spec=spec, space=space, trials=spec.budget.trials or 1), None)


def _failed(cell: CellDraft, error: str) -> CellDraft:
    plan = cell.draft.plan.model_copy(update={"market": None})
    return replace(cell, draft=Draft(cell.draft.written, plan, None), error=error)


def _glob(pattern: str, context: Context, folder: Path | None) -> list[str]:
    data_path(pattern, context, folder)  # A request's pattern must not even look outside data_dir.
    root = folder or context.operator.data_dir
    assert root is not None
    if folder is None and ".." in Path(pattern).parts:
        raise InputError(f"{matrix.DATA} is {shown(pattern)}. Write the pattern without '..'.")
    found = glob.glob(with_home(pattern) if folder else pattern, root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(path for path in found if (root / path).is_file())


def refuse_shrunken(context: Context, draft: SweepDraft) -> SweepDraft:
    """A file cut off at the end of a line reads cleanly; only an earlier run shows that it was."""
    pinned = _latest(context, draft.spec.name, lambda study: study.plan.market)
    earlier = {key: study.plan.market for key, study in pinned.items()}
    cells = []
    for cell in draft.cells:
        now, then = cell.draft.plan.market, earlier.get(cell.key)
        if now and then and now.source:
            new, old = now.summary.segments, then.summary.segments
            if new["train"].start == old["train"].start and new["test"].end < old["test"].end:
                cell = _failed(
                    cell,
                    f"task.data {shown(cell.draft.written['task']['data'])} ends at "
                    f"{new['test'].end}, and in an earlier run it went on to {old['test'].end}, so "
                    "it may be half written. Save it again, or trigger with --force.",
                )
        cells.append(cell)
    return replace(draft, cells=cells)


def named(cell: CellDraft, name: str) -> Draft:
    plan = cell.draft.plan
    renamed = plan.model_copy(update={"spec": plan.spec.model_copy(update={"name": name})})
    return Draft({**cell.draft.written, "name": name}, renamed, cell.draft.bars)


def store_run(
    context: Context,
    draft: SweepDraft,
    number: int,
    first: Callable[[Connection], None] = lambda _: None,
) -> None:
    """All of the run is committed, or none of it. `first` runs at the start of the transaction."""
    name, made, cells = draft.spec.name, [], []
    teachers = _latest(context, name, lambda s: s.tally.leader) if draft.spec.warm_start else {}
    try:
        for cell in draft.cells:
            study_name = matrix.study_name(name, cell.key, number, context.limits)
            own = named(cell, study_name)
            if cell.key in teachers and not cell.error:
                own = replace(own, plan=warmed(context, own.plan, teachers[cell.key].name))
            made.append(study := lifecycle.new_study(context, own))
            if cell.error:
                study.state, study.error = "failed", cell.error
            cells.append(
                Cell(
                    key=cell.key,
                    values=cell.values,
                    study=study_name,
                    content=cell.content,
                    unread=bool(cell.error),
                )
            )
        with context.database.writing() as connection:
            first(connection)
            body = RunBody(written=draft.written, cells=cells, keep=draft.spec.runs_kept)
            run_id = sweeps.add_run(connection, name, number, body)
            for study in made:
                study.sweep_id = run_id
                studies.add_study(connection, study)
    except UnavailableError:
        raise  # The commit may have gone through, so the files must stay.
    except Exception:
        for study in made:
            lifecycle.remove_files(context, study)
        raise


def cell_studies(connection: Connection, runs: Iterable[Run]) -> Iterable[tuple[Run, str, Study]]:
    """Each study of the runs, with its cell's key."""
    for run in runs:
        keys = {cell.study: cell.key for cell in run.body.cells}
        yield from ((run, keys[study.name], study) for study in sweeps.studies_of(connection, run))


def _latest(context: Context, name: str, wanted: Callable[[Study], object]) -> dict[str, Study]:
    """For each cell, its newest study that is wanted."""
    found: dict[str, Study] = {}
    with context.database.reading() as connection:
        runs = sweeps.runs_of(connection, name, _RUNS_TO_LEARN_FROM)
        for _, key, study in cell_studies(connection, runs):
            if wanted(study):
                found.setdefault(key, study)
    return found
