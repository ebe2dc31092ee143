"""Manages schedules, which start runs of a sweep on a timetable."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, exc

from hpo.config import yaml_files
from hpo.config.sweep_file import ScheduleSpec, next_firing
from hpo.schemas.errors import ConflictError, NotFoundError
from hpo.schemas.page import Page
from hpo.schemas.sweeps import (
    STILL_GOING,
    CellOrders,
    Champion,
    Firing,
    Schedule,
    ScheduleBody,
    ScheduleDocument,
)
from hpo.service.changes import SWEEP_BUDGET_KEYS, sweep_changes
from hpo.service.context import Context
from hpo.service.redaction import Redactor
from hpo.service.studies import Studies
from hpo.storage import audit, queries, schema, sweeps
from hpo.storage.database import seconds_now
from hpo.storage.study import iso_time
from hpo.storage.sweeps import StaleScheduleError
from hpo.sweeps import drafting
from hpo.sweeps.champions import champions
from hpo.sweeps.firing import fire
from hpo.sweeps.freshness import names_other_data
from hpo.sweeps.runs import Sweeps, SweepSummary, summaries
from trials.common.errors import InputError, shown


class Scheduler:
    def __init__(self, context: Context, clock: Callable[[], float] | None = None) -> None:
        """Takes a `clock`, which by default is the database's, since all services share that."""
        self.context = context
        self._clock = clock or self._database_clock

    def _database_clock(self) -> float:
        with self.context.database.reading() as connection:
            return seconds_now(connection)

    def add_schedule_file(self, path: Path) -> ScheduleDocument:
        written = yaml_files.read_file(path, self.context.limits)
        return self.add_schedule(written, path.resolve().parent, may_change=True)[0]

    def add_schedule(
        self, written: dict[str, Any], folder: Path | None, *, may_change: bool
    ) -> tuple[ScheduleDocument, bool]:
        """Adds a schedule, or with `may_change` replaces it. Also says whether it is new.

        A changed schedule keeps its runs, its orders and its record of firings.
        """
        spec = drafting.check_sweep(written, self.context)
        if spec.schedule is None:
            raise InputError(
                'schedule is missing. Add it, as in `schedule: {cron: "0 2 * * 1-5"}`.'
            )
        files = drafting.draft_sweep(written, self.context, folder).files
        body = ScheduleBody(written=written, folder=str(folder) if folder else None, files=files)

        actor = self.context.actor

        def redefine(schedule: Schedule) -> None:
            if schedule.body.written != written and not may_change:
                raise ConflictError(
                    f"The schedule {spec.name!r} exists with another sweep. Change it with PATCH "
                    "or `hpo schedule add`, or use another name."
                )
            retimed = schedule.body.written["schedule"] != written["schedule"]
            if may_change:
                other = names_other_data(schedule.body.written, written)
                defined = {key: getattr(body, key) for key in ("written", "folder", "files")}
                schedule.body = schedule.body.model_copy(
                    update=defined | ({"seen": {}} if other else {})
                )
            if retimed and schedule.next_firing is not None:
                schedule.next_firing = self._next(schedule)

        while True:
            with suppress(NotFoundError):
                return self._change(spec.name, "change", redefine, creating=not may_change), False
            added = Schedule(spec.name, body, None, owner=self._adopted(written) or actor.name)
            added.next_firing = self._next(added)
            with suppress(exc.IntegrityError):  # Another request for the name got there first.
                self._save(added, "create")
                return self._describe(added), True

    def edit_schedule(self, name: str, written: dict[str, Any]) -> ScheduleDocument:
        """Changes a schedule in a request. One from a file keeps its folder, and so its task."""
        body = self._own(name).body
        if body.folder and (changed := sweep_changes(body.written, written) - SWEEP_BUDGET_KEYS):
            raise ConflictError(
                f"{min(changed)} was changed, but this schedule came from a file on the server. "
                "Here you can change only its timetable, its budget and how many runs it keeps. "
                "For the rest, edit that file and add it again."
            )
        folder = Path(body.folder) if body.folder else None
        return self.add_schedule(written | {"name": name}, folder, may_change=True)[0]

    def _adopted(self, written: dict[str, Any]) -> str | None:
        """Returns the owner of the sweep that a new schedule would carry on, if there is one."""
        with self.context.database.reading() as connection:
            last = sweeps.find_run(connection, str(written["name"]))
        if last is None:
            return None
        self.context.actor.require_owner("sweep", last.name, last.owner, creating=True)
        if differing := sweep_changes(last.body.written, written) - SWEEP_BUDGET_KEYS:
            raise ConflictError(
                f"There is a sweep named {last.name!r}, which differs in "
                f"{', '.join(sorted(differing)[:10])}. The schedule would take it over, and its "
                "`keep` would remove that sweep's files. Use another name, or delete the sweep."
            )
        return last.owner

    def schedule(self, name: str) -> ScheduleDocument:
        return self._describe(self._read(name))

    def schedules(
        self, limit: int = 100, cursor: str | None = None, *, with_champions: bool = True
    ) -> Page[ScheduleDocument]:
        onward = schema.schedules.c.name > queries.storable(cursor or "")
        with self.context.database.reading() as connection:
            found = sweeps.schedules_where(connection, onward, limit=limit + 1)
        following = found[limit - 1].name if len(found) > limit else None
        described = self._describe_all(found[:limit], with_champions=with_champions)
        return Page(items=described, next=following)

    def pause_schedule(self, name: str) -> ScheduleDocument:
        return self._change(name, "pause", lambda schedule: setattr(schedule, "next_firing", None))

    def resume_schedule(self, name: str) -> ScheduleDocument:
        """Lets the schedule fire again. Firings missed while it was paused are not made up."""

        def resume(schedule: Schedule) -> None:
            schedule.next_firing = schedule.next_firing or self._next(schedule)

        return self._change(name, "resume", resume)

    def remove_schedule(self, name: str) -> None:
        """Removes the schedule. Its runs stay, as a sweep of the same name."""
        stored = self._own(name)
        with self.context.database.writing() as connection:
            sweeps.delete_schedule(connection, stored)
            audit.record(connection, self.context.actor, "delete", "schedule", name)

    def trigger_schedule(self, name: str, *, force: bool = False) -> ScheduleDocument:
        """Fires now. `force` starts a run even if nothing has changed since the last."""
        while True:
            with suppress(StaleScheduleError):
                self._fire(self._own(name), force, "trigger")
                return self.schedule(name)

    def fire_due(self) -> None:
        due = schema.schedules.c.next_firing <= self._clock()
        with self.context.database.reading() as connection:
            found = sweeps.schedules_where(connection, due)
        for schedule in found:
            # From now, and not from when it was due: after downtime that gives one catch-up.
            schedule.next_firing = self._next(schedule)
            with suppress(StaleScheduleError):
                self._fire(schedule, force=False, action=None)

    def newest_study(self, name: str, cell: str) -> str:
        """Returns the name of the latest finished study of a cell."""
        with self.context.database.reading() as connection:
            last = sweeps.run(connection, name)
            for _, key, study in drafting.cell_studies(
                connection, sweeps.runs_of(connection, name)
            ):
                if key == cell and study.state == "finished":
                    return study.name
        keys = ", ".join(each.key for each in last.body.cells[:20])
        raise NotFoundError(
            f"No run of {name!r} has finished a cell {shown(cell)}. Its cells: {keys}."
        )

    def champion(self, name: str, cell: str) -> str:
        """Returns the name of the study whose policy is the cell's champion."""
        self.newest_study(name, cell)
        now = self._clock()
        with self.context.database.reading() as connection:
            found = champions(connection, name, now, [cell])
        if cell not in found:
            raise NotFoundError(
                f"The cell {shown(cell)} of {name!r} has no champion: no run within "
                "schedule.champion_age has found an edge after correction. Trade nothing for it."
            )
        return found[cell].study

    def orders(self, name: str, cell: str) -> CellOrders:
        """Returns the target positions of the cell's champion, on the latest whole bars."""
        study = self.champion(name, cell)
        if not (found := self._read(name).body.orders.get(cell)):
            raise NotFoundError(f"The champion {study} has given no orders yet. Trigger {name!r}.")
        return Redactor(self.context).document(found)

    def _fire(self, schedule: Schedule, force: bool, action: str | None) -> None:
        store = partial(self._store, action=action)
        fire(self.context, schedule, self._clock(), store, force=force)

    def _read(self, name: str) -> Schedule:
        with self.context.database.reading() as connection:
            return sweeps.schedule(connection, name)

    def _own(self, name: str, *, creating: bool = False) -> Schedule:
        schedule = self._read(name)
        self.context.actor.require_owner("schedule", name, schedule.owner, creating=creating)
        return schedule

    def _save(self, schedule: Schedule, action: str | None) -> None:
        with self.context.database.writing() as connection:
            self._store(connection, schedule, action)

    def _store(self, connection: Connection, schedule: Schedule, action: str | None) -> None:
        """Takes the `action` to record, or None for a firing on the timetable."""
        sweeps.save_schedule(connection, schedule)
        if action:
            audit.record(connection, self.context.actor, action, "schedule", schedule.name)

    def _change(
        self, name: str, action: str, alter: Callable[[Schedule], None], *, creating: bool = False
    ) -> ScheduleDocument:
        while True:
            before = self._own(name, creating=creating)
            alter(schedule := replace(before))
            with suppress(StaleScheduleError):
                if schedule != before:
                    self._save(schedule, action)
                return self._describe(schedule)

    def _next(self, schedule: Schedule) -> float:
        when = ScheduleSpec(**schedule.body.written["schedule"])
        return next_firing(when.cron, when.timezone, self._clock())

    def _describe(self, schedule: Schedule) -> ScheduleDocument:
        return self._describe_all([schedule], with_champions=True)[0]

    def _describe_all(
        self, found: list[Schedule], *, with_champions: bool
    ) -> list[ScheduleDocument]:
        names, now = [each.name for each in found], self._clock()
        with self.context.database.reading() as connection:
            runs = sweeps.runs_where(
                connection, sweeps.is_latest(), schema.sweeps.c.name.in_(names)
            )
            latest = {each.name: each for each in summaries(connection, runs)}
            reigning = {name: champions(connection, name, now) for name in names if with_champions}
        return [
            self._document(each, latest.get(each.name), reigning.get(each.name, {}))
            for each in found
        ]

    def _document(
        self, schedule: Schedule, last: SweepSummary | None, reigning: dict[str, Champion]
    ) -> ScheduleDocument:
        when, firings = ScheduleSpec(**schedule.body.written["schedule"]), schedule.body.firings
        deleted = schedule.body.deleted_runs
        document = ScheduleDocument(
            name=schedule.name,
            state="paused" if schedule.next_firing is None else "active",
            cron=when.cron,
            timezone=when.timezone,
            next_firing=iso_time(schedule.next_firing) if schedule.next_firing else None,
            last_outcome=_last_outcome(firings[0], last, deleted) if firings else None,
            runs=last.run if last else deleted,
            deleted_runs=deleted,
            firings=firings,
            champions=sorted(reigning.values(), key=lambda each: each.cell),
            orders=[each for key, each in schedule.body.orders.items() if key in reigning],
            spec=schedule.body.written,
            owner=schedule.owner,
        )
        return Redactor(self.context).document(document)


def _last_outcome(firing: Firing, last: SweepSummary | None, deleted: int) -> str:
    """Words the last firing, or what has become of the run that it started or waited for."""
    waited = firing.outcome == "skipped" and STILL_GOING in (firing.reason or "")
    outdated = waited and not (last and last.state in sweeps.UNFINISHED)
    if firing.reason and not outdated:
        return f"{firing.outcome}: {firing.reason}"
    return last.outcome if last else f"run {deleted or firing.run} was deleted"


class Local(Studies, Sweeps, Scheduler):
    def __init__(self, context: Context) -> None:
        Scheduler.__init__(self, context)
