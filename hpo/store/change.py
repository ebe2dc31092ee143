"""Changes one study in one transaction, while its row is locked."""

import json
from typing import Any

from sqlalchemy import Connection, insert, update

from hpo.domain.documents import ACTIVE_STATES, EpochDocument, TrialDocument
from hpo.domain.study import Study
from hpo.domain.trial import Trial
from hpo.store import optuna_rows, rows, schema
from hpo.store.database import seconds_now
from trials.contract import Epoch

NO_LEASE = {"lease_token": None, "lease_holder": None, "lease_expires": None}


class Change:
    """Writes our rows, Optuna's and the event stream together. `study` is saved at the end."""

    def __init__(self, connection: Connection, study: Study, state: str, events: int) -> None:
        """Takes the study's `state` and its count of `events` as the database holds them."""
        self.connection, self.study = connection, study
        self._stored_state, self._events_before = state, events
        self._events: list[tuple[str, dict[str, Any]]] = []
        self._columns: dict[str, Any] = {}

    def now(self) -> float:
        return seconds_now(self.connection)

    def add_trial(self, trial: Trial) -> None:
        if trial.role == "search":
            trial.optuna_id = optuna_rows.add_trial(self.connection, self.study, trial)
            self._announce(trial)
        columns = rows.trial_columns(self.study, trial)
        self.connection.execute(insert(schema.trials), {**self._key(trial), **columns})

    def save_trial(self, trial: Trial, epoch: Epoch | None = None) -> None:
        """Stores a trial, with the `epoch` that it has just reported, if any.

        A trial may be saved at most once after it has ended.
        """
        self.save_row(trial)
        if trial.role != "search":
            return
        if epoch:
            optuna_rows.set_epoch(self.connection, trial, epoch)
            reported = EpochDocument.of(epoch).model_dump()
            self._events.append(("epoch", {"number": trial.number, **reported}))
        if trial.state != "running":
            optuna_rows.end_trial(self.connection, self.study, trial)
            self._announce(trial)

    def save_row(self, trial: Trial) -> None:
        """Stores a change that neither Optuna nor the event stream needs to hear of."""
        statement = update(schema.trials).filter_by(**self._key(trial))
        self.connection.execute(statement, rows.trial_columns(self.study, trial))

    def save_params(self, trial: Trial) -> None:
        """Tells Optuna of the parameters that a search trial turned out to use."""
        optuna_rows.replace_params(self.connection, self.study, trial)

    def save_plan(self) -> None:
        self._columns |= rows.study_definition(self.study)

    def redefine(self) -> None:
        """Stores the study's new plan too, and revokes the lease of whoever drives the old one."""
        self.save_plan()
        self.release()

    def release(self) -> None:
        self._columns |= NO_LEASE
        self.study.unattended = False

    def commit(self) -> None:
        study = self.study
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
            self.connection.execute(insert(schema.events), events)
        columns = {**rows.study_progress(study), **self._columns, "events": study.events}
        self.connection.execute(update(schema.studies).filter_by(id=study.id), columns)

    def _key(self, trial: Trial) -> dict[str, Any]:
        return {"study_id": self.study.id, "role": trial.role, "number": trial.number}

    def _announce(self, trial: Trial) -> None:
        self._events.append(("trial", TrialDocument.of(trial).model_dump(exclude={"epochs"})))
