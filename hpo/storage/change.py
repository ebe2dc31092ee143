"""Creates, changes or deletes one study in one transaction, while its row is locked."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, update

from hpo.schemas.documents import ACTIVE_STATES, EpochDocument, TrialDocument
from hpo.schemas.errors import ConflictError
from hpo.schemas.run import Key, Run
from hpo.storage import optuna_rows, queries, schema
from hpo.storage.database import Database, Now, together, upserting
from hpo.storage.study import Study
from trials.common.contract import Epoch

NO_LEASE = {"lease_token": None, "lease_holder": None, "lease_expires": None}

# Building a statement takes longer than running it.
_KEY = ("study_id", "role", "number")
_ADD_RUN, _ADD_EVENTS = insert(schema.trials), insert(schema.events)
_SAVE_RUN = update(schema.trials).filter_by(**{name: bindparam(f"of_{name}") for name in _KEY})
_DROP_EPOCHS = delete(schema.epochs).filter_by(**{name: bindparam(f"of_{name}") for name in _KEY})
_SAVE_STUDY = update(schema.studies).filter_by(id=bindparam("of_id"))


@dataclass
class _Unsent:
    """Holds runs that are yet to be written, so that any number take a few statements."""

    added: dict[Key, Run] = field(default_factory=dict)
    changed: dict[Key, Run] = field(default_factory=dict)
    redeclared: dict[int, Run] = field(default_factory=dict)
    reported: dict[Key, set[int]] = field(default_factory=dict)
    """For some of the `changed` runs, the numbers of their new epochs."""
    rewritten: dict[Key, Run] = field(default_factory=dict)
    ended: list[Run] = field(default_factory=list)

    def send(self, connection: Connection, study: Study) -> None:
        for statement, runs, prefix in (
            (_ADD_RUN, self.added, ""),
            (_SAVE_RUN, self.changed, "of_"),
        ):
            if runs:
                written = [
                    _key(study, t, prefix) | queries.run_columns(study, t) for t in runs.values()
                ]
                connection.execute(statement, written)
        new = {t.number: t for t in self.added.values() if t.role == "search"}
        optuna_rows.drop_params(connection, self.redeclared.values())
        optuna_rows.add_params(connection, study, (new | self.redeclared).values())
        self._send_epochs(connection, study)
        optuna_rows.end_trials(connection, study, self.ended)

    def _send_epochs(self, connection: Connection, study: Study) -> None:
        ended = {key: run for key, run in self.changed.items() if run.ended}
        if stale := [_key(study, t, "of_") for t in (ended | self.rewritten).values()]:
            connection.execute(_DROP_EPOCHS, stale)
        new = [
            (self.changed[key], epoch)
            for key, numbers in self.reported.items()
            for epoch in self.changed[key].epochs
            if epoch.epoch in numbers
        ]
        if written := [
            _key(study, run) | {"epoch": epoch.epoch, "body": epoch.model_dump_json()}
            for run, epoch in new
            if not run.ended
        ]:
            saving = upserting(connection.dialect.name, schema.epochs, (*_KEY, "epoch"))
            connection.execute(saving, written)
        optuna_rows.drop_scores(connection, [t for t in self.rewritten.values() if t.optuna_id])
        scores = {(t.optuna_id, e.place): e.score for t, e in new if t.role == "search"}
        optuna_rows.set_scores(connection, scores)


def _key(study: Study, run: Run, prefix: str = "") -> dict[str, Any]:
    values = study.id, run.role, run.number
    return {prefix + name: value for name, value in zip(_KEY, values, strict=True)}


class Writes:
    """Collects what a study's runs need stored, after any `earlier` writes."""

    def __init__(self, study: Study, earlier: "Writes | None" = None) -> None:
        self.study = study
        self._unsent: _Unsent = earlier._unsent if earlier else _Unsent()
        self._events: list[tuple[str, dict[str, Any]]] = earlier._events if earlier else []
        self._columns: dict[str, Any] = earlier._columns if earlier else {}

    def save_run(self, run: Run, epoch: Epoch | None = None) -> None:
        """Stores a run, with the `epoch` that it has just reported, if any.

        A run may be saved at most once after it has ended.
        """
        self.save_row(run)
        if epoch:
            self._unsent.reported.setdefault(run.key, set()).add(epoch.epoch)
        if run.role != "search":
            return
        if epoch:
            reported = EpochDocument.of(epoch).model_dump()
            self._events.append(("epoch", {"number": run.number, **reported}))
        if run.ended:
            self._unsent.ended.append(run)
            self._announce(run)

    def save_row(self, run: Run) -> None:
        """Stores a change that neither Optuna nor the event stream needs to hear of."""
        self._unsent.changed[run.key] = run

    def replace_epochs(self, run: Run) -> None:
        """Stores all of a run's epochs anew, after it has dropped some."""
        self.save_row(run)
        self._unsent.rewritten[run.key] = run
        self._unsent.reported[run.key] = {each.epoch for each in run.epochs}

    def save_params(self, run: Run) -> None:
        """Tells Optuna of the parameters that a search trial turned out to use."""
        self.save_row(run)
        self._unsent.redeclared[run.number] = run

    def save_plan(self) -> None:
        self._columns |= queries.study_definition(self.study)

    def _announce(self, run: Run) -> None:
        self._events.append(("trial", TrialDocument.of(run).model_dump(exclude={"epochs"})))


class Change(Writes):
    """Writes our rows, Optuna's and the event stream together. `study` is saved at the end."""

    def __init__(self, connection: Connection, writes: Writes, state: str, events: int) -> None:
        """Takes over `writes`, with the `state` and count of `events` that the database holds."""
        super().__init__(writes.study, writes)
        self._connection, self._stored_state, self._events_before = connection, state, events
        self._others: list[Callable[[Connection], object]] = []
        self.now = 0.0
        """In a user's request, the database's time when the study was read."""

    def flushed(self) -> Connection:
        """Returns the transaction, in which all that was saved so far can then be read."""
        with together(self._connection):
            self._unsent.send(self._connection, self.study)
        self._unsent = _Unsent()
        return self._connection

    def also(self, write: Callable[[Connection], object]) -> None:
        """Has another write, which returns no rows, go out in one message with the study's."""
        self._others.append(write)

    def add_run(self, run: Run) -> None:
        if run.role == "search":
            run.optuna_id = optuna_rows.add_trial(self._connection, self.study, run)
            self._announce(run)
        self._unsent.added[run.key] = run

    def redefine(self) -> None:
        """Stores the study's new plan too, and revokes the lease of whoever drives the old one."""
        self.save_plan()
        self.release()

    def release(self) -> None:
        self._columns |= NO_LEASE
        self.study.unattended = False

    def commit(self) -> None:
        study, connection = self.study, self._connection
        if study.state not in ACTIVE_STATES:
            self.release()
        moved = study.state != self._stored_state
        study.events = self._events_before + len(self._events) + moved
        if moved:
            self._events.append(("study", study.document().model_dump(mode="json")))
        events = [
            {"study_id": study.id, "number": number, "kind": kind, "body": json.dumps(body)}
            for number, (kind, body) in enumerate(self._events, start=self._events_before + 1)
        ]
        columns = {**queries.study_progress(study), **self._columns, "events": study.events}
        with together(connection):
            self._unsent.send(connection, study)
            for write in self._others:
                write(connection)
            if events:
                connection.execute(_ADD_EVENTS, events)
            connection.execute(_SAVE_STUDY, columns | {"of_id": study.id})


def add_study(connection: Connection, study: Study) -> None:
    """Inserts a study, and fills in its ids and its time of creation.

    A name that is taken raises `ConflictError` or, if another transaction wins a race for it,
    `IntegrityError`.
    """
    if optuna_rows.has_study(connection, study.name):
        raise ConflictError(
            f"The database already holds an Optuna study named {study.name!r}. Use another name."
        )
    study.optuna_id = optuna_rows.add_study(connection, study)
    columns = (
        queries.study_identity(study)
        | queries.study_definition(study)
        | queries.study_progress(study)
    )
    statement = insert(schema.studies).values(**columns, events=0, created=Now())
    returned = statement.returning(schema.studies.c.id, schema.studies.c.created)
    study.id, study.created = connection.execute(returned).one()
    Change(connection, Writes(study), state="", events=0).commit()


@contextmanager
def changing(database: Database, name: str) -> Iterator[Change]:
    """Locks a study, reads it afresh and yields a change to it.

    It serves users' requests, which need no lease.
    """
    with database.writing() as connection:
        row = queries.study_row(connection, name, lock=True)
        change = Change(connection, Writes(queries.read_study(row)), row.state, row.events)
        change.now = row.now
        yield change
        change.commit()


def delete_study(connection: Connection, study: Study) -> None:
    """Deletes a study whose row is locked."""
    connection.execute(delete(schema.studies).filter_by(id=study.id))
    # SQLite gives the id of a study that Optuna's own tools deleted to the next one.
    if not queries.studies_where(connection, schema.studies.c.optuna_id == study.optuna_id):
        optuna_rows.delete_study(connection, study.optuna_id)
