"""Closes the runs of sweeps that have ended, and removes the files of old ones."""

from contextlib import suppress

from sqlalchemy import update

from hpo.schemas.errors import NotFoundError
from hpo.schemas.sweeps import SweepRun
from hpo.service import lifecycle
from hpo.service.context import Context
from hpo.storage import schema, studies, sweeps
from hpo.storage.database import Now, seconds_now
from hpo.sweeps import drafting
from hpo.sweeps.champions import champions
from hpo.sweeps.firing import refresh_orders


def close_runs(context: Context) -> None:
    columns = schema.sweeps.c
    with context.database.reading() as connection:
        ended = sweeps.runs_where(connection, columns.ended.is_(None), ~sweeps.has_unfinished())
    for run in ended:
        refresh_orders(context, run.name)
        _remove_old_files(context, run)
        closing = update(schema.sweeps).where(columns.id == run.id, columns.ended.is_(None))
        notify_at = Now() if context.operator.webhook else None
        with context.database.writing() as connection:
            connection.execute(closing.values(ended=Now(), notify_at=notify_at, notify_tries=0))


def _remove_old_files(context: Context, latest: SweepRun) -> None:
    """Removes the files of the runs that are older than the sweep's `keep` allows.

    Results stay in the database, and each cell keeps its newest policy and its champion.
    """
    served: set[str] = set()
    old = []
    with context.database.reading() as connection:
        runs = sweeps.runs_of(connection, latest.name)
        reigning = champions(connection, latest.name, seconds_now(connection))
        for run, key, study in drafting.cell_studies(connection, runs):
            if study.state == "finished" and key not in served:
                served.add(key)
            elif key in reigning and reigning[key].study == study.name:
                continue
            elif (
                run.number <= latest.number - latest.body.keep and not study.progress.files_removed
            ):
                old.append(study.name)
    for name in old:
        with suppress(NotFoundError), studies.changing(context.database, name) as change:
            if change.study.state not in sweeps.UNFINISHED:
                change.study.progress.files_removed = True
                lifecycle.remove_files(context, change.study)
