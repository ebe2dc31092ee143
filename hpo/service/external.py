"""Serves ask, report and tell for studies that outside workers drive, each in one transaction."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from hpo.controller.budget import Pace
from hpo.controller.search import Search
from hpo.schemas.access import Actor
from hpo.schemas.ask_tell import EpochReport, FinalReport, LeasedTrial
from hpo.schemas.documents import TrialDocument
from hpo.schemas.errors import AccessError, ConflictError, NotFoundError
from hpo.schemas.run import Decision, Run, Stop
from hpo.service.context import Context
from hpo.service.redaction import Redactor
from hpo.storage import audit, queries, schema
from hpo.storage.change import Change, changing
from hpo.storage.home import StudyFolder
from hpo.storage.study import Study
from trials.common.contract import Epoch, Report, TrainerError
from trials.common.errors import InputError, printable, shown
from trials.common.objectives import SCORE, ReportError

# `end_overdue` looks at a study with a time budget every second.
_STALL_SECONDS = 10
_SEARCHES_KEPT = 16

_Version: TypeAlias = tuple[str, int, float | None]
_searches: dict[_Version, Search] = {}
"""A request takes its study's search from here, and puts it back once it has committed."""


class _Session:
    """Holds one request's view of the study, while the study's row is locked."""

    def __init__(self, change: Change, folder: StudyFolder, actor: Actor) -> None:
        self.change, self.study, self.now = change, change.study, change.now()
        self.plan, self._actor = change.study.plan, actor
        kept = _searches.pop(_version(self.study), None)
        self.search = kept or Search(self.study, folder, lambda: change, change.flushed())
        self.search.study = self.search.optuna.record = self.study
        self.search.writes = lambda: change
        progress = self.study.progress
        if self.study.state == "running" and progress.clock and progress.counts.running:
            self._count_time(max(0, self.now - progress.clock))
        progress.clock = self.now

    def _count_time(self, seconds: float) -> None:
        """Counts the time since the last look, unless it shows that no service could answer."""
        if seconds < _STALL_SECONDS or not self.plan.spec.budget.time:
            self.study.seconds += seconds
            return
        for trial in self.running():
            if (
                trial.attempts.lease_expires is not None
                and trial.attempts.lease_expires > self.now - seconds
            ):
                trial.attempts.lease_expires += seconds
                self.change.save_row(trial)

    @property
    def out_of_time(self) -> bool:
        return self.study.seconds >= (self.plan.spec.budget.time or math.inf)

    def running(self) -> list[Run]:
        return [trial for trial in self.search.history if trial.state == "running"]

    def record(self, action: str, trial: Run) -> None:
        """Records who acted on a trial. Its holder's reports are many, and say nothing new."""
        if action != "report" or trial.attempts.worker != self._actor.name:
            audit.record(self.change.flushed(), self._actor, action, "study", self.study.name)
        trial.attempts.worker = self._actor.name

    def silent(self, trial: Run) -> bool:
        return trial.attempts.lease_expires is not None and trial.attempts.lease_expires < self.now

    def renew(self, trial: Run) -> None:
        trial.attempts.lease_expires = self.now + self.plan.spec.budget.epoch_time

    def lease(self, trial: Run) -> None:
        trial.attempts.begin()
        self.record("ask", trial)
        self.renew(trial)

    def held(self, number: int, attempt: int) -> Run:
        """Returns the trial if `attempt` still holds its lease, or raises `ConflictError`.

        It adds the time since the lease was last renewed to the trial's seconds.
        """
        connection, lease = self.change.flushed(), self.plan.spec.budget.epoch_time
        trial = self.search.history.by_number.get(number) or queries.run(
            connection, self.study, "search", number
        )
        if attempt != trial.attempts.count or self.silent(trial) or trial.reason == "lost":
            raise ConflictError(
                f"attempt is {shown(attempt)}, which does not hold the lease on trial {number}: a "
                f"lease ends after {lease:g} s without a report (budget.epoch_time). Ask again."
            )
        if trial.attempts.lease_expires is not None:
            trial.seconds += self.now - (trial.attempts.lease_expires - lease)
        return trial

    def settle(self) -> None:
        """Ends the study when its budget is spent."""
        study = self.study
        for trial in self.running() if self.out_of_time else ():
            if trial.state == "running" and self.silent(trial):
                stop = Stop("budget", "budget.time ran out while its worker was silent")
                self.search.apply(trial, stop)
        spent = self.out_of_time or self.search.exhausted
        if spent and study.state in ("running", "paused") and not study.progress.counts.running:
            study.finish() if study.progress.leader else study.fail("No trial gave a usable score.")


@contextmanager
def _session(context: Context, name: str) -> Iterator[_Session]:
    with changing(context.database, name) as change:
        if change.study.plan.driven_by != "workers":
            raise ConflictError(
                f"The study {name!r} has task.kind {change.study.plan.kind.name!r}, so the "
                "service runs its trials. Ask, report and tell need task.kind 'external'."
            )
        _require_worker(context.actor, change.study)
        session = _Session(change, context.home.study(change.study.uid), context.actor)
        yield session
        session.settle()
    _searches[_version(session.study)] = session.search
    for stale in list(_searches)[:-_SEARCHES_KEPT]:
        _searches.pop(stale, None)


def _version(study: Study) -> _Version:
    """Returns what changes with any of the study's trials, in whichever service that happens."""
    return study.uid, study.events, study.progress.clock


def _require_worker(actor: Actor, study: Study) -> None:
    if not (actor.may_change(study.owner) or actor.name in study.plan.spec.collaborators):
        raise AccessError(
            f"The study {study.name!r} is {study.owner}'s, and this token is {actor.name}'s. To "
            f"work on it, have them submit its file again with `collaborators: [{actor.name}]`."
        )


def ask(context: Context, name: str) -> LeasedTrial | None:
    """Leases out a trial, or returns None if other workers have all that the budget allows."""
    with _session(context, name) as session:
        trial = _next_trial(session) if session.study.state == "running" else None
    if trial:
        return LeasedTrial(
            **TrialDocument.of(trial).model_dump(),
            attempt=trial.attempts.count,
            lease_seconds=session.plan.spec.budget.epoch_time,
            last_epoch=trial.last_epoch,
            planned_epochs=session.plan.training.epochs,
        )
    if session.study.state != "running":
        raise ConflictError(
            f"The study {name!r} is {session.study.state}, so it has no trial to give."
        )
    return None


def _next_trial(session: _Session) -> Run | None:
    if session.out_of_time:
        return None
    for trial in filter(session.silent, session.running()):
        session.search.on_exit(trial, "lost", "its worker went silent")
        if session.study.state == "failed":
            return None
        if not trial.ended:
            session.lease(trial)
            session.change.save_run(trial)
            return trial
    if session.search.exhausted:
        return None
    session.lease(trial := session.search.ask())
    session.change.add_run(trial)
    return trial


def report(context: Context, name: str, number: int, sent: EpochReport) -> bool:
    """Records an epoch, and returns whether the worker should stop."""
    with _session(context, name) as session:
        trial = session.held(number, sent.attempt)
        if trial.state != "running":
            return True
        epoch = _epoch(session, sent.epoch, sent.model_dump(exclude={"attempt"}))
        session.record("report", trial)
        session.renew(trial)
        session.change.save_row(trial)
        if epoch not in trial.epochs or trial.attempts.recorded_by != trial.attempts.count:
            session.search.on_report(trial, Report(epoch=epoch))
        # After its last epoch, a worker is left to tell its score.
        if trial.state == "running" and trial.last_epoch != session.plan.training.epochs:
            pace = Pace(search_ends=session.plan.spec.budget.time or math.inf)
            if stop := session.search.overdue(trial, 0, pace):
                session.search.apply(trial, stop)
    return trial.state != "running"


def _epoch(session: _Session, number: int, fields: dict[str, Any]) -> Epoch:
    try:
        return session.plan.objectives.epoch(number, fields)
    except ReportError as error:
        raise InputError(f"The report {error}. Mend it, and send it again.") from None


def tell(context: Context, name: str, number: int, sent: FinalReport) -> TrialDocument:
    if sent.score is not None and sent.error is not None:
        raise InputError("score and error are both given. Send the one that is true.")
    with _session(context, name) as session:
        trial = session.held(number, sent.attempt)
        score = trial.figures(session.plan.objectives).get(SCORE)
        if trial.state == "running":
            session.record("tell", trial)
            if sent.error is None:
                _complete(session, trial, sent)
            else:
                said = f"its worker said: {printable(sent.error[:600])}"
                session.search.on_error(trial, TrainerError(said, tail=sent.error[-4_000:]))
        elif trial.state == "complete" and (sent.error or sent.score not in (None, score)):
            raise ConflictError(
                f"Trial {number} was already told, with the score {score}. That is final."
            )
    redactor, told = Redactor(context, session.study), TrialDocument.of(trial)
    return redactor.document(told) if redactor.withholds else told


def _complete(session: _Session, trial: Run, sent: FinalReport) -> None:
    objectives, told = (
        session.plan.objectives,
        sent.model_dump(include={"score"}, exclude_unset=True),
    )
    if not (told or trial.score is not None or objectives.first in sent.metrics):
        raise InputError("score is missing, and no epoch was reported. Send a score or an error.")
    gives_score = told or objectives.first in sent.metrics
    # Unless this attempt reported, the figures so far are not its own.
    if gives_score and trial.last_epoch < session.plan.training.epochs and trial.drop_superseded(1):
        session.change.replace_epochs(trial)
    decision: Decision = Stop()
    if told or sent.metrics:
        final = _epoch(session, 1, trial.figures(objectives) | sent.metrics | told)
        decision = session.search.take_final(trial, final)
    session.search.apply(trial, decision if isinstance(decision, Stop) else Stop())


def end_overdue(context: Context) -> None:
    """Ends the studies whose time budget has run out.

    It runs out even when every worker has gone, and no request will come to notice it.
    """
    columns = schema.studies.c
    with context.database.reading() as connection:
        found = queries.studies_where(connection, columns.ask_and_tell, columns.state == "running")
    for study in found:
        if (
            study.plan.driven_by == "workers"
            and study.plan.spec.budget.time
            and study.progress.counts.running
        ):
            with suppress(NotFoundError), _session(context, study.name):
                pass
