"""Clears away the processes and files that killed services, commands and workers left."""

from contextlib import suppress

from sqlalchemy import select

from hpo.controller import cleanup
from hpo.controller.pending import Pending
from hpo.service.context import Context
from hpo.store.schema import datasets
from trials.errors import InputError
from trials.files import remove, remove_abandoned
from trials.processes import end_orphans


def clear_leftovers(context: Context) -> None:
    database, home = context.database, context.home
    end_orphans()
    remove_abandoned(home.datasets)
    for note, path, droppable in Pending(home, database).abandoned():
        # A study that needs a plugin cannot be read without it, and must not hold up the others.
        with suppress(InputError):
            if path.parent == home.datasets:
                with database.reading() as connection:
                    if not connection.scalar(select(datasets.c.name).filter_by(file=path.name)):
                        remove(path)
            elif not cleanup.tidy(database, home, path.name, droppable=droppable):
                continue
            remove(note)
