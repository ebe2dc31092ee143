"""Ask, report and tell, for studies that outside workers drive. Each is one transaction."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hpo.backends.exit_status import exit_status_of
from hpo.domain.ask_tell import EpochReport, FinalReport, LeasedTrial
from hpo.domain.documents import TrialDocument
from hpo.domain.errors import ConflictError, NotFoundError
from hpo.domain.trial import Ending, Trial, printable
from hpo.service.context import Context
from hpo.service.lifecycle import load_search
from hpo.store import queries, schema, studies
from hpo.store.change import Change
from trials.contract import Epoch, TrainerError
from trials.errors import InputError, shown


class _Session:
    """One request's view of the study, under its lock."""

    def __init__(self, change: Change) -> None:
        self.change, self.study, self.now = change, change.study, change.now()
        self.plan, self.search = change.study.plan, load_search(change)
        tally = self.study.tally
        if self.study.state == "running" and tally.clock and tally.counts.running:
            self.study.seconds += max(0, self.now - tally.clock)
        tally.clock = self.now

    @property
    def out_of_time(self) -> bool:
        return self.study.seconds >= (self.plan.spec.budget.time or math.inf)

    def running(self) -> list[Trial]:
        return [trial for trial in self.search.history if trial.state == "running"]

    def silent(self, trial: Trial) -> bool:
        return trial.lease_expires is not None and trial.lease_expires < self.now

    def renew(self, trial: Trial) -> None:
        trial.lease_expires = self.now + self.plan.spec.budget.epoch_time

    def held(self, number: int, attempt: int) -> Trial:
        """The trial, if this attempt may still speak for it. Counts the time since it last did."""
        connection, lease = self.change.connection, self.plan.spec.budget.epoch_time
        trial = self.search.history.get(number) or queries.trial(
            connection, self.study, "search", number
        )
        if attempt != trial.attempts or self.silent(trial) or trial.reason == "lost":
            raise ConflictError(
                f"attempt is {shown(attempt)}, which does not hold the lease on trial {number}: a "
                f"lease ends after {lease:g} s without a report (budget.epoch_time). Ask again."
            )
        if trial.lease_expires is not None:
            trial.seconds += self.now - (trial.lease_expires - lease)
        return trial

    def end(self, trial: Trial, ending: Ending, epoch: Epoch | None = None) -> None:
        self.search.end(trial, ending)
        self.change.save_trial(trial, epoch)

    def settle(self) -> None:
        """Ends the study when its budget is spent, or when its trainer is broken."""
        study = self.study
        if study.state not in ("running", "paused"):
            return
        if dead := self.search.broken():
            for trial in self.search.abandon():
                self.change.save_trial(trial)
            study.state, study.error = "failed", self.search.broken_sentence(dead)
            return
        for trial in self.running() if self.out_of_time else ():
            if self.silent(trial):
                self.end(trial, Ending("budget", "budget.time ran out while its worker was silent"))
        if (self.out_of_time or self.search.exhausted) and not study.tally.counts.running:
            study.state = "finished" if study.tally.leader else "failed"
            study.error = None if study.tally.leader else "No trial gave a usable score."


@contextmanager
def _session(context: Context, name: str) -> Iterator[_Session]:
    with studies.changing(context.database, name) as change:
        if (kind := change.study.plan.spec.task.kind) != "external":
            raise ConflictError(
                f"The study {name!r} has task.kind {kind!r}, so the service runs its trials. Ask, "
                "report and tell need task.kind 'external'."
            )
        session = _Session(change)
        yield session
        session.settle()


def ask(context: Context, name: str) -> LeasedTrial | None:
    """None when every trial that the budget allows is with another worker."""
    with _session(context, name) as session:
        trial = _next_trial(session) if session.study.state == "running" else None
    if trial:
        return LeasedTrial(
            **TrialDocument.of(trial).model_dump(),
            attempt=trial.attempts,
            lease_seconds=session.plan.spec.budget.epoch_time,
            last_epoch=trial.last_epoch,
            planned_epochs=session.plan.training.epochs,
        )
    if session.study.state != "running":
        raise ConflictError(
            f"The study {name!r} is {session.study.state}, so it has no trial to give."
        )
    return None


def _next_trial(session: _Session) -> Trial | None:
    if session.out_of_time:
        return None
    for trial in filter(session.silent, session.running()):
        if ending := trial.lost("its worker went silent"):
            session.end(trial, ending)
            continue
        trial.begin_attempt()
        session.renew(trial)
        session.change.save_trial(trial)
        return trial
    if session.search.exhausted:
        return None
    trial = session.search.ask()
    trial.begin_attempt()
    session.renew(trial)
    session.change.add_trial(trial)
    return trial


def report(context: Context, name: str, number: int, sent: EpochReport) -> bool:
    """Returns whether the worker should stop."""
    with _session(context, name) as session:
        trial = session.held(number, sent.attempt)
        if trial.state != "running":
            return True
        score = math.nan if sent.score is None else sent.score
        epoch = Epoch(epoch=sent.epoch, score=score, loss=sent.loss, grad_norm=sent.grad_norm)
        news = None if epoch in trial.epochs else epoch
        if ending := session.search.report(trial, epoch) or _overrun(session, trial):
            session.end(trial, ending, news)
        else:
            session.renew(trial)
            session.change.save_trial(trial, news)
    return trial.state != "running"


def _overrun(session: _Session, trial: Trial) -> Ending | None:
    limit, epoch = session.plan.spec.budget.trial_time, trial.last_epoch
    if epoch == session.plan.training.epochs:
        return None
    if limit is not None and trial.seconds > limit:
        return Ending(
            "too_slow", f"it reached only epoch {epoch} in budget.trial_time, {limit:g} s"
        )
    if session.out_of_time:
        return Ending("budget", f"budget.time left no room for it after epoch {epoch}")
    return None


def tell(context: Context, name: str, number: int, sent: FinalReport) -> TrialDocument:
    if sent.score is not None and sent.error is not None:
        raise InputError("score and error are both given. Send the one that is true.")
    with _session(context, name) as session:
        trial = session.held(number, sent.attempt)
        if trial.state == "running":
            session.end(trial, _told_ending(trial, sent))
        elif trial.state == "complete" and (sent.error or sent.score not in (None, trial.score)):
            raise ConflictError(
                f"Trial {number} was already told, with the score {trial.score}. That is final."
            )
    return TrialDocument.of(trial)


def _told_ending(trial: Trial, sent: FinalReport) -> Ending:
    if sent.error is not None:
        said = TrainerError(
            f"its worker said: {printable(sent.error[:600])}", tail=sent.error[-4_000:]
        )
        status, detail = exit_status_of(said)
        return Ending("out_of_memory" if status == "out_of_memory" else "crashed", detail)
    if "score" not in sent.model_fields_set:
        if trial.score is None:
            raise InputError(
                "score is missing, and no epoch was reported. Send a score or an error."
            )
        return Ending()
    if sent.score is None or not math.isfinite(sent.score):
        return Ending("non_finite", f"its worker told the score {sent.score}")
    trial.score = sent.score
    return Ending()


def end_overdue(context: Context) -> None:
    """A time budget runs out even when every worker has gone, and no request will come."""
    columns = schema.studies.c
    with context.database.reading() as connection:
        found = queries.studies_where(
            connection, columns.kind == "external", columns.state == "running"
        )
    for study in found:
        if study.plan.spec.budget.time and study.tally.counts.running:
            with suppress(NotFoundError), _session(context, study.name):
                pass
