"""Gives each request of an outside worker its study's driver, within one transaction."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache

from hpo.controller.outside import OutsideDriver
from hpo.schemas.access import Actor
from hpo.schemas.errors import AccessError, ConflictError, NotFoundError, SearchError
from hpo.service.context import Context
from hpo.storage import queries, schema
from hpo.storage.change import Change, changing
from hpo.storage.database import seconds_now
from hpo.storage.study import Study

LOOK_SECONDS = 1.0
_DRIVERS_KEPT = 32


@dataclass
class _Kept:
    """Spares a request the reading of its study's runs, unless another process has changed them."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    driver: OutsideDriver | None = None

    def take(self, stored: Study) -> OutsideDriver | None:
        driver, self.driver = self.driver, None
        return driver if driver and _version(driver.study) == _version(stored) else None


@lru_cache(maxsize=_DRIVERS_KEPT)
def _kept(name: str) -> _Kept:
    return _Kept()


def _version(study: Study) -> tuple[object, ...]:
    return study.uid, study.events, study.progress.clock, study.plan


def require_worker(actor: Actor, study: Study) -> None:
    if study.plan.driven_by != "workers":
        raise ConflictError(
            f"The study {study.name!r} has task.kind {study.plan.kind.name!r}, so it takes no "
            "outside workers. Those need task.kind 'external'."
        )
    if not (actor.may_change(study.owner) or actor.name in study.plan.spec.collaborators):
        raise AccessError(
            f"The study {study.name!r} is {study.owner}'s, and this token is {actor.name}'s. To "
            f"work on it, have them submit its file again with `collaborators: [{actor.name}]`."
        )


@contextmanager
def driving(
    context: Context, name: str, prepare: Callable[[Change], object] | None = None
) -> Iterator[OutsideDriver]:
    """Yields the study's driver. `prepare` may change the study's plan before that is built."""
    with (kept := _kept(name)).lock:
        try:
            with changing(context.database, name) as change:
                require_worker(context.actor, change.study)
                if prepare:
                    prepare(change)
                folder = context.home.study(change.study.uid)
                driver = kept.take(change.study) or OutsideDriver(change, folder)
                driver.begin(change)
                yield driver
                driver.settle()
        except SearchError as error:
            with changing(context.database, name) as change:
                change.study.fail(str(error))
            raise ConflictError(f"The study {name!r} has failed. {error}") from None
        for effect in driver.store.effects:
            effect()
        kept.driver = driver


def end_overdue(context: Context) -> None:
    """Ends the leases and budgets that have run out, where no worker is left to notice that."""
    columns = schema.studies.c
    with context.database.reading() as connection:
        found = queries.studies_where(connection, columns.ask_and_tell, columns.state == "running")
        now = seconds_now(connection)
    for study in found:
        clock = study.progress.clock
        due = clock is None or (study.progress.attended and now - clock > LOOK_SECONDS / 2)
        if due and study.plan.driven_by == "workers":
            with suppress(NotFoundError, ConflictError), driving(context, study.name):
                pass
