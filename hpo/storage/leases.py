"""Lets one controller at a time drive a study, under a lease on the database's clock."""

import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, bindparam, select, update

from hpo.schemas.documents import ACTIVE_STATES
from hpo.storage import queries
from hpo.storage.change import Change, Writes
from hpo.storage.database import Database, Now
from hpo.storage.schema import studies
from hpo.storage.stores import Store
from hpo.storage.study import Study

LEASE_SECONDS = 12
FOR_ANYONE = ~studies.c.ask_and_tell
"""Leaves out the studies that outside workers drive, or the caller of their function."""


class LeaseLostError(Exception):
    """The study was paused, cancelled, deleted, extended or taken over. Nothing was written."""


@dataclass(frozen=True)
class Offer:
    """Describes a queued or running study, which needs a controller unless it has one."""

    study_id: int
    sweep_id: int | None
    owner: str
    priority: float
    token: str | None
    holder: str | None
    expired: bool


_FENCE = (
    update(studies)
    .filter_by(id=bindparam("of_id"), lease_token=bindparam("of_token"))
    .values(lease_expires=Now() + LEASE_SECONDS)
    .returning(studies.c.state, studies.c.events)
)


class Lease(Store):
    def __init__(self, database: Database, study: Study, token: str) -> None:
        self.database, self.study, self.token = database, study, token
        self._deferred: Writes | None = None
        self._effects: list[Callable[[], object]] = []

    @contextmanager
    def changing(self) -> Iterator[Change]:
        """Renews the lease and yields a change to the study, or raises `LeaseLostError`.

        Each claim has a new token, so a controller that has lost its lease can write nothing.
        """
        writes, effects = self._deferred or Writes(self.study), self._effects
        self._deferred, self._effects = None, []
        with self.database.writing() as connection:
            row = connection.execute(
                _FENCE, {"of_id": self.study.id, "of_token": self.token}
            ).first()
            if row is None:
                raise LeaseLostError
            change = Change(connection, writes, row.state, row.events)
            yield change
            change.commit()
        for effect in effects:
            effect()

    def deferred(self) -> Writes:
        self._deferred = self._deferred or Writes(self.study)
        return self._deferred

    def once_stored(self, effect: Callable[[], object]) -> None:
        if self._deferred:
            self._effects.append(effect)
        else:
            effect()

    def reading(self) -> AbstractContextManager[Connection]:
        self.flush()
        return self.database.reading()

    def flush(self) -> None:
        if self._deferred:
            with self.changing():
                pass


def offers(database: Database, *conditions: ColumnElement[bool]) -> list[Offer]:
    """Returns the queued and running studies that meet the conditions, oldest first."""
    columns = studies.c
    expired = columns.lease_expires.is_(None) | (columns.lease_expires < Now())
    claimant = columns.id, columns.sweep_id, columns.owner, columns.priority
    query = select(*claimant, columns.lease_token, columns.lease_holder, expired)
    query = query.where(columns.state.in_(ACTIVE_STATES), *conditions)
    with database.reading() as connection:
        return [Offer(*row) for row in connection.execute(query.order_by(columns.id))]


def claim(database: Database, offer: Offer, holder: str) -> Lease | None:
    """Takes the study's lease for the controller named `holder`.

    It returns None if the study has stopped, or its lease has changed, since the offer was read.
    """
    token = uuid.uuid4().hex
    # A frozen controller may hold the row for a while, and must not hold up this one too.
    unlocked = select(studies.c.id).filter_by(id=offer.study_id).with_for_update(skip_locked=True)
    statement = update(studies).filter_by(lease_token=offer.token).where(studies.c.id.in_(unlocked))
    statement = statement.where(studies.c.state.in_(ACTIVE_STATES))
    if offer.token and offer.expired:
        statement = statement.where(studies.c.lease_expires < Now())
    taken = {"lease_token": token, "lease_holder": holder, "lease_expires": Now() + LEASE_SECONDS}
    with database.writing() as connection:
        row = connection.execute(statement.values(taken).returning(studies)).first()
    return Lease(database, queries.read_study(row), token) if row else None


def renew(database: Database, leases: Collection[Lease]) -> set[str]:
    """Renews the leases, and returns the tokens of those that still hold."""
    if not leases:
        return set()
    statement = update(studies).where(
        studies.c.id.in_([lease.study.id for lease in leases]),
        studies.c.lease_token.in_([lease.token for lease in leases]),
    )
    renewal = statement.values(lease_expires=Now() + LEASE_SECONDS)
    with database.writing() as connection:
        return set(connection.scalars(renewal.returning(studies.c.lease_token)))
