"""Runs one study's runs on a back end, for as long as its lease holds."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from hpo.backends.protocol import Asked, Backend, Ended, Event, Job, Needs, Noted, Started
from hpo.config.plan import Plan
from hpo.controller import cleanup, storage_faults, work
from hpo.controller.budget import Budget
from hpo.controller.own_trainers import Edits, Resumptions
from hpo.controller.stages import Stages
from hpo.schemas.documents import ACTIVE_STATES
from hpo.schemas.run import Continue, Key, Run
from hpo.storage.home import Home
from hpo.storage.leases import Lease
from trials.common.contract import Report
from trials.common.files import bytes_in, remove
from trials.rl.work import Assignment, FinalTest
from trials.runners.runner import Question

_MANY_WORKERS, _MOST_AT_ONCE = 16, 8
SAMPLER_SECONDS = 0.02
"""A turn waits only so long for a sampler before it hears the workers again."""


@dataclass
class Attempt:
    run: Run
    state: Literal["starting", "training", "stopping"] = "starting"
    since: float = 0.0
    """When the epoch in progress began."""
    reported: int = 0


class Driver:
    """Starts one study's jobs, and hands their events to the stages that their runs belong to.

    If any method raises, the driver's state may be ahead of the database, so discard it.
    """

    def __init__(
        self,
        lease: Lease,
        home: Home,
        backend: Backend,
        controller: str,
        now: Callable[[], float],
        objects: Mapping[str, Any],
    ) -> None:
        self.lease, self.study, self._backend, self._now = lease, lease.study, backend, now
        self._home, self._folder, self._controller = home, home.study(lease.study.uid), controller
        self.attempts: dict[int, Attempt] = {}
        self._stages = Stages(lease, self._folder, objects)
        self._search, self._sampling = self._stages.search, ThreadPoolExecutor(1, "sampler")
        self._resumptions, self._edits = Resumptions(self._search), Edits(lease, self._search)
        self._needs = work.needs_of(self._plan)
        self._budget = Budget(self.study, self._search.history, self._capacity, now)
        self._waiting: list[Run] = []
        self._begun: set[Key] = set()
        """The waiting runs whose next attempt is stored already."""
        self._alone: set[Key] = set()
        """The runs that ran out of memory while they shared a GPU."""
        leader = self.study.progress.leader
        self._with_files = self._of_unfinished_trials.union(leader.runs if leader else ())
        self._heard: set[bool] = set()
        """For each event of this turn, whether it only asked for a value."""
        with lease.changing():
            self.study.state = "running"
            if not self._capacity():
                self.study.message = backend.describe(self._needs)
            if why := storage_faults.damaged_inputs(home, self.study):
                self.study.state, self.study.message = "paused", why
        if self.active:
            self._stages.clean_up()
            for run in self._stages.unfinished():
                if run.trains:
                    self._stages.of(run).on_orphaned(run)
                    self._requeue(run)
            self._drop_ended()

    @property
    def _plan(self) -> Plan:
        return self.study.plan

    @property
    def active(self) -> bool:
        return self.study.state in ACTIVE_STATES

    @property
    def _busy(self) -> set[int]:
        return {each.run.number for each in self.attempts.values() if each.run.role == "search"}

    @property
    def _of_unfinished_trials(self) -> set[Key]:
        return {key for run in self._search.history if not run.ended for key in run.keys}

    @property
    def _has_begun(self) -> bool:
        return bool(self._waiting) and self._waiting[0].key in self._begun

    @property
    def _next_stored(self) -> Run | None:
        return self._stages.first_of(self._waiting)

    @property
    def wants_worker(self) -> bool:
        if not self.active or (self._edits.pending and self.attempts):
            return False
        return bool(self._waiting) or self._stages.current.wants_worker(self._budget, self._busy)

    @property
    def needs(self) -> Needs:
        """Returns the needs of the job that it would start next."""
        run = self._next_stored
        if run and run.role == "test":
            return Needs()
        alone = run and run.key in self._alone
        return self._needs.model_copy(update={"alone": True}) if alone else self._needs

    def awaits_sampler(self, patience: float) -> bool:
        """Says whether its next job is a new trial, not yet sampled after `patience` seconds."""
        if self._waiting or self._stages.current is not self._search:
            return False
        return self._search.is_sampling(self._budget, self._busy, self._sampling, patience)

    def _begin_attempts(self, free: int) -> None:
        """Stores the start of its next run or, where many workers are `free`, of a few at once.

        Those then lead the waiting runs.
        """
        stage, stored, begun = self._stages.current, bool(self._next_stored), list[Run]()
        crowded = (capacity := self._capacity()) >= _MANY_WORKERS
        most = (
            min(free, capacity - len(self.attempts), _MOST_AT_ONCE)
            if crowded and not self._waiting
            else 1
        )
        while run := self._waiting.pop(0) if stored else stage.next_run(self._budget, self._busy):
            paused = not stored and run.reached > 0
            self._resumptions.prepare(run, self._controller, was_paused=paused)
            run.attempts.begin()
            begun.append(run)
            more = len(begun) < most and stage is self._search
            # The next trial is sampled while these are stored.
            if (crowded and self.awaits_sampler(SAMPLER_SECONDS * more)) or not more:
                break
        if not begun:
            return
        self.study.message = stage.message
        with self.lease.changing() as change:
            for run in begun:
                (change.save_run if stored or run.attempts.count > 1 else change.add_run)(run)
                # Under the lock, so that neither a deletion nor a successor can come between.
                if run.attempts.replayed == 0:
                    cleanup.drop_checkpoints(self._folder, run.key)
                self._folder.checkpoints(run).mkdir(parents=True, exist_ok=True)
        self._waiting[:0], self._begun = begun, {run.key for run in begun}

    def start(self, job: int, free: int = 1) -> bool:
        """Starts its next job. Returns False if, with the time that has passed, it wants none."""
        self._count_time()
        if not self._edits.allow_start(training=bool(self.attempts)):
            return False
        if not self._has_begun:
            self._begin_attempts(free)
        if not self._has_begun:
            return False
        needs, run = self.needs, self._waiting.pop(0)
        checkpoints = self._folder.checkpoints(run)
        self._begun.remove(run.key)
        task: Assignment | FinalTest
        if run.role == "test":
            task = work.final_test(self._stages.test, run)
        else:
            task = work.assignment(self.study, run, self._folder.path, checkpoints)
        earlier = self._folder.checkpoints(run, run.attempts.inherits)
        self._backend.start(
            Job(
                id=job,
                work=task,
                runner=None if task.problem else self._plan.runner,
                needs=work.sized(needs, self._plan, self.study.uid, task),
                checkpoint=run.attempts.checkpoint,
                inherits=None if earlier == checkpoints else earlier.name,
                log=self._folder.log(*run.key),
            )
        )
        self.attempts[job] = Attempt(run)
        self._with_files |= {run.key} if run.serves == "search" else set()
        return True

    def handle(self, event: Event) -> None:
        self._count_time()
        self._heard.add(isinstance(event, Asked) and event.question.about == "value")
        attempt = self.attempts[event.job]
        run, goes_on = attempt.run, True
        if isinstance(event, Ended):
            self._on_ended(self.attempts.pop(event.job), event)
        elif attempt.state == "stopping":
            return
        elif isinstance(event, Started):
            attempt.state, attempt.since = "training", self._now()
        elif isinstance(event, Asked):
            self._on_question(event.job, run, event.question)
        elif isinstance(event, Noted):
            self._stages.of(run).on_note(run, event.note)
        else:
            goes_on = self._on_report(attempt, event.report)
        if event.job in self.attempts and not (goes_on and run.trains):
            self.dismiss(event.job)
        if run.ended or not self.active:  # Only a run that ends can end others.
            self._drop_ended()

    def is_training(self, job: int) -> bool:
        return self.attempts[job].state == "training"

    def dismiss(self, job: int) -> None:
        """Stops a job. If its run has not ended or paused, that waits for another worker."""
        self.attempts[job].state = "stopping"
        self._backend.stop(job)

    def _on_report(self, attempt: Attempt, report: Report) -> bool:
        run, superseded = attempt.run, attempt.run.attempts.checkpoint
        if not report.partial and not self._resumptions.accepts(run, report):
            return False
        if report.partial or report.epoch.epoch != attempt.reported:  # Repeating counts as hanging.
            attempt.since, attempt.reported = self._now(), report.epoch.epoch * (not report.partial)
        report = self._search.optuna.with_constraints(run, report)
        decision = self._stages.of(run).on_report(run, report)
        if superseded and superseded != run.attempts.checkpoint:
            self.lease.once_stored(partial(remove, self._folder.checkpoints(run) / superseded))
        return decision == Continue()

    def _on_question(self, job: int, run: Run, question: Question) -> None:
        if question.about == "trials":
            self.lease.flush()
            answer = self._search.every_trial(self.lease.database)
        else:
            answer = self._stages.of(run).answer(run, question)
        if run.trains:  # Only a value is given before all that led to it is stored.
            send = partial(self._backend.answer, job, answer)
            send() if question.about == "value" else self.lease.once_stored(send)

    def _on_ended(self, attempt: Attempt, event: Ended) -> None:
        run, stage = attempt.run, self._stages.of(attempt.run)
        checkpoints = self._folder.checkpoints(run)
        self._edits.run_ended()
        if attempt.state != "stopping" and event.status != "finished":
            storage_faults.require_sound(self._home, self.study, checkpoints)
        if attempt.state != "stopping" and not self._resumptions.failed(run, event):
            self._alone |= {run.key} if event.needs_whole_gpu else set()
            if not event.interrupted:
                run.attempts.saved_bytes = bytes_in(checkpoints)
            stage.on_ended(run, event, self._silence(attempt))
        self._requeue(run)
        if run.role == "test":
            self._stages.clean_up()
        else:
            self.lease.once_stored(partial(cleanup.drop_uncommitted, self._folder, run))
        if run.serves == "search":
            self._budget.set_pace()

    def _requeue(self, run: Run) -> None:
        self._waiting += [run] if run.trains else []

    def _silence(self, attempt: Attempt) -> float:
        return (self._now() - attempt.since) * (attempt.state == "training")

    def watch(self) -> None:
        """Ends runs that are past a time limit, and moves the study on when a stage is done."""
        self._count_time()
        for job, attempt in self.attempts.items():
            run, silent, stage = attempt.run, self._silence(attempt), self._stages.of(attempt.run)
            judged = self.active and attempt.state != "stopping" and not run.ended
            if judged and (stop := stage.overdue(run, silent, self._budget.pace)):
                run.seconds += silent
                stage.apply(run, stop)
                self.dismiss(job)
        for run in self._waiting:
            stage = self._stages.of(run)
            if (
                self.active
                and not run.ended
                and (stop := stage.out_of_time(run, self._budget.pace))
            ):
                stage.apply(run, stop)
        self._drop_ended()
        if self.active and not self.attempts and not self.wants_worker:
            self._waiting = [run for run in self._stages.advance(self._budget) if run.trains]
        self._drop_ended()

    def end_turn(self) -> None:
        """Stores the turn's writes, and then deletes the files of trials that have lost."""
        kept = self._of_unfinished_trials | self.study.kept_runs
        kept |= {each.run.key for each in self.attempts.values()}
        for key in self._with_files - kept:
            self.lease.once_stored(partial(cleanup.drop_checkpoints, self._folder, key))
        self._with_files &= kept
        if self._heard != {True}:  # An objective's next question is on its way.
            self.lease.flush()
        self._heard.clear()

    def release(self, *, pause: str | None = None) -> None:
        """Gives up the lease, and queues the study or pauses it with the message `pause`.

        The attempts that this interrupts do not count against their runs.
        """
        self._count_time()
        with self.lease.changing() as change:
            for run in [*self._waiting, *(each.run for each in self.attempts.values())]:
                if not run.ended:
                    run.attempts.stalls = max(0, run.attempts.stalls - 1)
                    if run.attempts.controller == self._controller:  # Its workers have been ended.
                        run.attempts.controller = None
                    change.save_run(run)
            self.study.state = "paused" if pause else "queued"
            self.study.message = pause or self.study.message
            change.release()

    def close(self) -> None:
        self._sampling.shutdown(wait=False, cancel_futures=True)

    def _drop_ended(self) -> None:
        """Lets go of the runs that another of their parts has ended, and stores an ended study."""
        for job, attempt in self.attempts.items():
            if attempt.run.ended and attempt.state != "stopping":
                self.dismiss(job)
        self._waiting = [run for run in self._waiting if not run.ended]
        if not self.active:
            self.lease.flush()

    def _capacity(self) -> int:
        return self._backend.capacity(self._needs)

    def _count_time(self) -> None:
        self._budget.count(training=any(not a.run.repairs for a in self.attempts.values()))
