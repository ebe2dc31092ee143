"""Answers `hpo worker`: it hears how that worker's runs are going, and leases out more."""

from contextlib import closing, nullcontext
from functools import partial

from hpo.backends.exchange import Brief, Leased, Order, Orders, RunUpdate, Update
from hpo.backends.logs import BoundedLog
from hpo.backends.protocol import Asked, Ended, Noted, Reported
from hpo.config.resolve import with_trainer
from hpo.controller import work
from hpo.controller.outside import TOO_LARGE, OutsideDriver
from hpo.controller.own_trainers import changed_trainer, listed
from hpo.schemas.documents import WorkerDocument
from hpo.schemas.run import Run, number_of
from hpo.service.context import Context
from hpo.service.outside import driving, require_worker
from hpo.service.redaction import Redactor
from hpo.storage import audit, queries
from hpo.storage.change import Change
from hpo.storage.study import Study
from trials.common.contract import MAX_EPOCHS
from trials.common.errors import InputError, figure
from trials.runners.external import Outside, Trainer

_DROP = Order(action="drop")


def _outside(study: Study) -> Outside:
    assert isinstance(study.plan.runner, Outside)
    return study.plan.runner


def brief(context: Context, name: str) -> Brief:
    with context.database.reading() as connection:
        require_worker(context.actor, study := queries.study(connection, name))
    plan, needs = study.plan, work.needs_of(study.plan)
    return Brief(
        space=plan.space,
        objectives=plan.objectives,
        score_pattern=_outside(study).score_pattern,
        suggests=plan.spec.task.declares_space,
        directed=bool(plan.spec.objectives) or "direction" in study.written["task"],
        device=needs.device,
        trials_per_gpu=None if needs.presumed else needs.trials_per_gpu,
        lease_seconds=plan.spec.budget.epoch_time,
    )


def exchange(context: Context, name: str, sent: Update) -> Orders:
    with driving(context, name, partial(_take_up_trainer, context, sent)) as driver:
        driver.note_worker(sent.worker, 0 if sent.leaving else sent.slots)
        runs = [driver.find(each.number) for each in sent.runs]
        hearing = _Hearing(context, driver, sent)
        orders = list(map(hearing.order_for, runs, sent.runs))
        refusal = sent.trainer and _refusal(driver.study, sent.trainer)
        leased = _lease(context, driver, sent, 0 if refusal or not sent.trainer else sent.room)
        driver.settle()
        _announce(context, driver, sent, [*zip(runs, sent.runs, orders, strict=True)], leased)
        study, given = driver.study, [_leased(driver, run) for run in leased]
        ending = {"state": study.state, "error": study.error}
        ending = Redactor(context, study).fields(ending) if study.error else ending
        for place, update in enumerate(sent.runs):
            if (asked := _question(update)) and asked.question.about == "trials":
                driver.store.once_stored(partial(hearing.list_trials, orders, place))
    return Orders(**ending, has_scored=study.has_scored, refusal=refusal, runs=orders, leased=given)


def _take_up_trainer(context: Context, sent: Update, change: Change) -> None:
    """Records the first worker's trainer, or a later one's if no scores would be mixed up."""
    study, known = change.study, _outside(change.study)
    if not sent.trainer or study.state not in ("running", "paused"):
        return
    if outputs := known.identity.keys() & set(sent.trainer.outputs):
        kept = {name: digest for name, digest in known.identity.items() if name not in outputs}
        study.plan = study.plan.changed(task=(known := known.model_copy(update={"identity": kept})))
        change.save_plan()
    offered = known.running(sent.trainer)
    if known.form and not offered.changes_since(known):
        return
    if known.form:
        unfinished = queries.unfinished_runs(change.flushed(), study, "search")
        scored = study.has_scored or any(r.usable or r.attempts.lease_expires for r in unfinished)
        if scored and not sent.accept_changes:
            return
        if scored:
            context.actor.require_owner("study", study.name, study.owner)
            audit.record(change.flushed(), context.actor, "accept changes", "study", study.name)
        changed_trainer(study, offered, scored=scored, accept=True)
    study.plan = with_trainer(study.plan, study.written, offered)
    change.save_plan()


def _refusal(study: Study, trainer: Trainer) -> str | None:
    known = _outside(study)
    if not (changes := known.running(trainer).changes_since(known)):
        return None
    return (
        f"This worker differs from those of the study {study.name!r} in {listed(changes)}, so its "
        "scores would belong to another experiment. Run the same command and code, or add "
        "--accept-changes (in Python, accept_changes=True) to go on with both kinds of score."
    )


def _question(update: RunUpdate) -> Asked | None:
    return next((each for each in update.events[-1:] if isinstance(each, Asked)), None)


class _Hearing:
    def __init__(self, context: Context, driver: OutsideDriver, sent: Update) -> None:
        self._context, self._driver, self._sent = context, driver, sent

    def order_for(self, run: Run, update: RunUpdate) -> Order:
        order = self._order_for(run, update)
        if order.action == "go":
            return order
        if not self._is_its_own(run, update) or run.trains:
            return order.model_copy(update={"outcome": f"trial {run.trial}: interrupted"})
        score = "" if run.score is None else f", score {figure(run.score)}"
        why = f" ({run.reason}: {run.detail})" if run.reason else ""
        ending = f"{run.state if run.ended else 'trained'}{score}{why}"
        what = f"trial {run.trial}" if run.role == "search" else f"a rerun of trial {run.trial}"
        return order.model_copy(update={"outcome": f"{what}: {ending}"})

    def _is_its_own(self, run: Run, update: RunUpdate) -> bool:
        held_by = run.attempts.worker, run.attempts.controller, run.attempts.count
        return held_by == (self._context.actor.name, self._sent.worker, update.attempt)

    def _order_for(self, run: Run, update: RunUpdate) -> Order:
        attempts = run.attempts
        if not self._is_its_own(run, update):
            return _DROP
        held = attempts.lease_expires is not None
        if update.sequence > attempts.heard:
            attempts.heard = update.sequence
            self._log(run, update.log)
            if held:
                self._hear(run, update)
        if held and (order := self._go_on(run, update)):
            return order
        return self._wind_up(run, update)

    def _log(self, run: Run, text: str) -> None:
        if text and (path := self._driver.folder.log(*run.key)).parent.is_dir():
            with closing(BoundedLog(path)) as log:
                log.write(text.encode(errors="replace"))

    def _hear(self, run: Run, update: RunUpdate) -> None:
        stages = self._driver.stages
        for event in update.events:
            if not run.trains:
                break
            if isinstance(event, Reported):
                if not 1 <= (epoch := event.report.epoch.epoch) <= MAX_EPOCHS + 1:
                    raise InputError(f"epoch is {epoch}. Use one from 1 to {MAX_EPOCHS}.")
                # A checkpoint's name would become a path here.
                report = event.report.model_copy(update={"checkpoint": None})
                stalls, reached = run.attempts.stalls, run.reached
                stages.of(run).on_report(run, stages.search.optuna.with_constraints(run, report))
                if run.reached <= reached:  # Every attempt starts afresh, so that is no progress.
                    run.attempts.stalls = stalls
            elif isinstance(event, Noted):
                stages.of(run).on_note(run, event.note)
            elif isinstance(event, Ended):
                self._driver.alone |= {run.key} if event.needs_whole_gpu else set()
                stages.of(run).on_ended(run, event, update.silent)

    def _go_on(self, run: Run, update: RunUpdate) -> Order | None:
        """Renews the lease of a run that is to go on, or else closes its attempt."""
        driver, stage, answer = self._driver, self._driver.stages.of(run), None
        ended = any(isinstance(each, Ended) for each in update.events)
        if run.trains and not ended:
            if stop := stage.overdue(run, update.silent, driver.pace):
                run.seconds += update.silent
                stage.apply(run, stop)
            elif self._sent.leaving:
                driver.hand_back(run)
                return _DROP
            elif (asked := _question(update)) and asked.question.about != "trials":
                answer = stage.answer(run, asked.question)
        if run.trains and not ended:
            driver.renew(run)
            return Order(action="go", answer=answer)
        driver.close_attempt(run)
        driver.await_files(run)
        return None

    def _wind_up(self, run: Run, update: RunUpdate) -> Order:
        """Has the worker stop a run that it no longer holds, and send any files that are needed."""
        driver, most = self._driver, self._context.limits.policy_bytes
        progress, size = driver.study.progress, update.saved_bytes
        if update.number not in progress.awaited:
            return Order(action="stop") if size is None else _DROP
        if size is None or 0 < size <= most:
            progress.awaited[update.number] = driver.now + driver.lease_seconds
            return Order(action="stop" if size is None else "send")
        if size:
            progress.warnings[TOO_LARGE] = (
                f"A run saved {size:,} bytes, past the limit of {most:,} (limits.policy_bytes), so "
                "its files were not kept. Save less in checkpoint_dir, or have the limit raised."
            )
        driver.take_files(run, 0)
        return _DROP

    def list_trials(self, orders: list[Order], place: int) -> None:
        """Answers a question about the study's trials, once all that led to it is stored."""
        trials = self._driver.stages.search.every_trial(self._context.database)
        orders[place] = orders[place].model_copy(update={"answer": trials})


def _lease(context: Context, driver: OutsideDriver, sent: Update, room: int) -> list[Run]:
    """Leases out new runs. Those whose leasing the worker never heard of come first."""
    known = {(each.number, each.attempt) for each in sent.runs}
    own = (run for run in driver.held() if run.attempts.controller == sent.worker)
    leased = [run for run in own if (number_of(run.key), run.attempts.count) not in known]
    for run in leased:
        (driver.hand_back if sent.leaving else driver.renew)(run)
    if sent.leaving:
        return []
    while len(leased) < room and (
        new := driver.lease(context.actor.name, sent.worker, proven=sent.proven)
    ):
        driver.record(context.actor, "ask")
        leased.append(new)
    return leased


def _leased(driver: OutsideDriver, run: Run) -> Leased:
    assignment = work.assignment(driver.study, run, driver.folder.path, None)
    return Leased(number=number_of(run.key), work=assignment, alone=run.key in driver.alone)


def _announce(
    context: Context,
    driver: OutsideDriver,
    sent: Update,
    heard: list[tuple[Run, RunUpdate, Order]],
    leased: list[Run],
) -> None:
    study = driver.study
    own = {"host": sent.host, "controller_pid": sent.pid, "owner": context.actor.name}
    busy = [(run, u.pid, u.device) for run, u, order in heard if order.action == "go"]
    shown = [
        WorkerDocument(**own, pid=pid or sent.pid, state="idle").training(study.name, run, device)
        for run, pid, device in [*busy, *((run, None, None) for run in leased)]
    ]
    idle = WorkerDocument(**own, pid=sent.pid, state="idle", study=study.name)
    shown += [idle] * (sent.slots - len(shown))
    gone = sent.leaving or study.state not in ("running", "paused")
    holder = f"outside {sent.worker}"
    driver.change.also(
        lambda to: driver.announced.tell(
            lambda: nullcontext(to), holder, [] if gone else shown, driver.now
        )
    )
