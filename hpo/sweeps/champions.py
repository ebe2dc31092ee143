"""Finds each cell's champion: its newest policy with an edge, after correction.

A later run that finds the edge again brings a new champion, so one that has grown old has gone
unconfirmed, and is retired. Nothing is stored: all follows from the runs.
"""

from collections.abc import Collection

from sqlalchemy import Connection

from hpo.config.sweep_file import ScheduleSpec
from hpo.reporting.comparison import sweep_document
from hpo.schemas.sweeps import Champion
from hpo.storage import schema, sweeps
from hpo.storage.study import iso_time


def champions(
    connection: Connection, name: str, now: float, cells: Collection[str] | None = None
) -> dict[str, Champion]:
    """Returns the reigning champions of a sweep's `cells`, or of any that its runs have had."""
    if (last := sweeps.find_run(connection, name)) is None:
        return {}
    scheduled = sweeps.find_schedule(connection, name)
    written = (scheduled or last).body.written.get("schedule")
    if not written:
        return {}
    age, columns = ScheduleSpec(**written).champion_age, schema.sweeps.c
    found: dict[str, Champion] = {}
    recent = sweeps.runs_where(connection, columns.name == name, columns.created > now - age)
    # Not those of the last run alone: a cell may have rested, or its file have been missing.
    wanted = set(cells or (cell.key for run in recent for cell in run.body.cells))
    for run in sorted(recent, key=lambda each: -each.number):
        if not wanted.intersection(cell.key for cell in run.body.cells):
            continue
        studies = sweeps.studies_of(connection, run)
        removed = {study.name for study in studies if study.progress.files_removed}
        for entry in sweep_document(run, studies, {}).studies:
            if (
                entry.corrected_verdict == "edge"
                and entry.cell in wanted
                and entry.name not in removed
            ):
                wanted.remove(entry.cell)
                retires = iso_time(run.created + age)
                found[entry.cell] = Champion(
                    cell=entry.cell, study=entry.name, run=run.number, retires=retires
                )
    return found
