"""Changes one study in one transaction, while its row is locked."""

import json
from typing import Any

from sqlalchemy import Connection, bindparam, insert, update

from hpo.domain.documents import ACTIVE_STATES, EpochDocument, TrialDocument
from hpo.domain.study import Study
from hpo.domain.trial import Role, Trial
from hpo.store import optuna_rows, rows, schema
from hpo.store.database import seconds_now
from trials.contract import Epoch

NO_LEASE = {"lease_token": None, "lease_holder": None, "lease_expires": None}

# Building a statement takes longer than running it.
_KEY = ("study_id", "role", "number")
_ADD_TRIAL, _ADD_EVENTS = insert(schema.trials), insert(schema.events)
_SAVE_TRIAL = update(schema.trials).filter_by(**{name: bindparam(f"of_{name}") for name in _KEY})
_SAVE_STUDY = update(schema.studies).filter_by(id=bindparam("of_id"))


class Writes:
    """Collects what a study's trials need stored, so that any number take a few statements."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._events: list[tuple[str, dict[str, Any]]] = []
        self._columns: dict[str, Any] = {}
        self._rows: dict[tuple[Role, int], Trial] = {}
        self._redeclared: dict[int, Trial] = {}
        self._scores: dict[tuple[int | None, int], float] = {}
        self._ended: list[Trial] = []

    def save_trial(self, trial: Trial, epoch: Epoch | None = None) -> None:
        """Stores a trial, with the `epoch` that it has just reported, if any.

        A trial may be saved at most once after it has ended.
        """
        self.save_row(trial)
        if trial.role != "search":
            return
        if epoch:
            self._scores[trial.optuna_id, epoch.epoch] = epoch.score
            reported = EpochDocument.of(epoch).model_dump()
            self._events.append(("epoch", {"number": trial.number, **reported}))
        if trial.state != "running":
            self._ended.append(trial)
            self._announce(trial)

    def save_row(self, trial: Trial) -> None:
        """Stores a change that neither Optuna nor the event stream needs to hear of."""
        self._rows[trial.role, trial.number] = trial

    def save_params(self, trial: Trial) -> None:
        """Tells Optuna of the parameters that a search trial turned out to use."""
        self._redeclared[trial.number] = trial

    def save_plan(self) -> None:
        self._columns |= rows.study_definition(self.study)

    def _announce(self, trial: Trial) -> None:
        self._events.append(("trial", TrialDocument.of(trial).model_dump(exclude={"epochs"})))


class Change(Writes):
    """Writes our rows, Optuna's and the event stream together. `study` is saved at the end."""

    def __init__(self, connection: Connection, writes: Writes, state: str, events: int) -> None:
        """Takes over `writes`, with the `state` and count of `events` that the database holds."""
        vars(self).update(vars(writes))
        self._connection, self._stored_state, self._events_before = connection, state, events

    @property
    def connection(self) -> Connection:
        """Gives the transaction, in which all that was saved so far can be read."""
        connection, study = self._connection, self.study
        if self._rows:
            saved = [
                rows.trial_columns(study, trial)
                | {f"of_{name}": value for name, value in self._key(trial).items()}
                for trial in self._rows.values()
            ]
            connection.execute(_SAVE_TRIAL, saved)
        optuna_rows.replace_params(connection, study, list(self._redeclared.values()))
        optuna_rows.set_scores(connection, self._scores)
        optuna_rows.end_trials(connection, study, self._ended)
        self._rows, self._redeclared, self._scores, self._ended = {}, {}, {}, []
        return connection

    def now(self) -> float:
        return seconds_now(self._connection)

    def add_trial(self, trial: Trial) -> None:
        if trial.role == "search":
            trial.optuna_id = optuna_rows.add_trial(self._connection, self.study, trial)
            self._announce(trial)
        self._connection.execute(
            _ADD_TRIAL, self._key(trial) | rows.trial_columns(self.study, trial)
        )

    def redefine(self) -> None:
        """Stores the study's new plan too, and revokes the lease of whoever drives the old one."""
        self.save_plan()
        self.release()

    def release(self) -> None:
        self._columns |= NO_LEASE
        self.study.unattended = False

    def commit(self) -> None:
        study, connection = self.study, self.connection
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
        if events:
            connection.execute(_ADD_EVENTS, events)
        columns = {**rows.study_progress(study), **self._columns, "events": study.events}
        connection.execute(_SAVE_STUDY, columns | {"of_id": study.id})

    def _key(self, trial: Trial) -> dict[str, Any]:
        return dict(zip(_KEY, (self.study.id, trial.role, trial.number), strict=True))
