"""Serves ask, report and tell, by which a program of the user's own works on a study."""

from typing import Any

from hpo.controller.outside import OutsideDriver
from hpo.schemas.access import Actor
from hpo.schemas.ask_tell import EpochReport, FinalReport, LeasedTrial
from hpo.schemas.documents import TrialDocument
from hpo.schemas.errors import ConflictError
from hpo.schemas.run import Decision, Run, Stop, number_of
from hpo.service.context import Context
from hpo.service.outside import driving
from hpo.service.redaction import Redactor
from trials.common.contract import Epoch, Report, TrainerError
from trials.common.errors import InputError, printable, shown
from trials.common.objectives import SCORE, ReportError


def _document(run: Run) -> TrialDocument:
    return TrialDocument.of(run).model_copy(update={"number": number_of(run.key)})


def _record(driver: OutsideDriver, actor: Actor, action: str, run: Run) -> None:
    """Records who acted on a run. Its holder's reports are many, and say nothing new."""
    if action != "report" or run.attempts.worker != actor.name:
        driver.record(actor, action)
    run.attempts.worker = actor.name


def _held(driver: OutsideDriver, number: int, attempt: int) -> Run:
    """Returns the run if `attempt` still holds its lease, or raises `ConflictError`.

    It adds the time since the lease was last renewed to the run's seconds.
    """
    run, lease = driver.find(number), driver.lease_seconds
    ends = run.attempts.lease_expires
    if attempt != run.attempts.count or (run.trains and ends is None) or run.reason == "lost":
        raise ConflictError(
            f"attempt is {shown(attempt)}, which does not hold the lease on trial {number}: a "
            f"lease ends after {lease:g} s without a report (budget.epoch_time). Ask again."
        )
    if ends is not None:
        run.seconds += driver.now - (ends - lease)
    return run


def ask(context: Context, name: str) -> LeasedTrial | None:
    """Leases out a run, or returns None if other workers have all that there are for now."""
    with driving(context, name) as driver:
        study = driver.study
        if study.plan.spec.task.declares_space:
            raise ConflictError(
                f"The study {name!r} has no space, so only an Optuna objective can work on it, "
                "through hpo.work. For ask and tell, list its dimensions under space."
            )
        if run := driver.lease(context.actor.name):
            _record(driver, context.actor, "ask", run)
            return LeasedTrial(
                **_document(run).model_dump(),
                source=run.trial,
                attempt=run.attempts.count,
                lease_seconds=driver.lease_seconds,
                last_epoch=run.last_epoch,
                planned_epochs=study.plan.training.epochs,
            )
    if study.state != "running":
        raise ConflictError(f"The study {name!r} is {study.state}, so it has no trial to give.")
    return None


def report(context: Context, name: str, number: int, sent: EpochReport) -> bool:
    """Records an epoch, and returns whether the worker should stop."""
    with driving(context, name) as driver:
        if not (run := _held(driver, number, sent.attempt)).trains:
            return True
        stage = driver.stages.of(run)
        epoch = _epoch(driver, sent.epoch, sent.model_dump(exclude={"attempt"}))
        _record(driver, context.actor, "report", run)
        driver.renew(run)
        if epoch not in run.epochs or run.attempts.recorded_by != run.attempts.count:
            stage.on_report(run, Report(epoch=epoch))
        # After its last epoch, a worker is left to tell its score.
        unfinished = run.trains and run.last_epoch != stage.plan.training.epochs
        if unfinished and (stop := stage.overdue(run, 0, driver.pace)):
            stage.apply(run, stop)
        if not run.trains:
            driver.close_attempt(run)
        return not run.trains


def _epoch(driver: OutsideDriver, number: int, fields: dict[str, Any]) -> Epoch:
    try:
        return driver.study.plan.objectives.epoch(number, fields)
    except ReportError as error:
        raise InputError(f"The report {error}. Mend it, and send it again.") from None


def tell(context: Context, name: str, number: int, sent: FinalReport) -> TrialDocument:
    if sent.score is not None and sent.error is not None:
        raise InputError("score and error are both given. Send the one that is true.")
    with driving(context, name) as driver:
        run = _held(driver, number, sent.attempt)
        score = run.figures(driver.study.plan.objectives).get(SCORE)
        if run.trains:
            _record(driver, context.actor, "tell", run)
            if sent.error is None:
                _complete(driver, run, sent)
            else:
                said = f"its worker said: {printable(sent.error[:600])}"
                driver.stages.of(run).on_error(run, TrainerError(said, tail=sent.error[-4_000:]))
            driver.close_attempt(run)
        elif _contradicts(run, sent, score):
            raise ConflictError(
                f"Trial {number} was already told, with the score {score}. That is final."
            )
        redactor, told = Redactor(context, driver.study), _document(run)
    return redactor.document(told) if redactor.withholds else told


def _contradicts(run: Run, sent: FinalReport, score: float | None) -> bool:
    """Other runs may be complete before their tell, or have a score that is joined from several."""
    told = run.state == "complete" and run.role in ("search", "finalist") and not run.parts
    return told and (bool(sent.error) or sent.score not in (None, score))


def _complete(driver: OutsideDriver, run: Run, sent: FinalReport) -> None:
    plan, stage = driver.study.plan, driver.stages.of(run)
    objectives, told = plan.objectives, sent.model_dump(include={"score"}, exclude_unset=True)
    if not (told or run.score is not None or objectives.first in sent.metrics):
        raise InputError("score is missing, and no epoch was reported. Send a score or an error.")
    gives_score = told or objectives.first in sent.metrics
    # Unless this attempt reported, the figures so far are not its own.
    if gives_score and run.last_epoch < plan.training.epochs and run.drop_superseded(1):
        driver.change.replace_epochs(run)
    decision: Decision = Stop()
    if told or sent.metrics:
        final = _epoch(driver, 1, run.figures(objectives) | sent.metrics | told)
        decision = stage.take_final(run, final)
    driver.study.progress.tries += run.role == "search" and not run.epochs
    stage.apply(run, decision if isinstance(decision, Stop) else Stop())
