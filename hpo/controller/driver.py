"""Runs one study's trials, for as long as its lease holds."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from hpo.backends.protocol import Backend, Ended, Event, Job, Needs, Reported, Started
from hpo.controller import cleanup, work
from hpo.controller.stages import Stages
from hpo.controller.trial_lifecycle import TrialLifecycle
from hpo.domain.documents import ACTIVE_STATES
from hpo.domain.home import Home
from hpo.domain.trial import Ending, Role, Trial
from hpo.search.pacing import Pace, set_pace
from hpo.store.leases import Lease
from trials.contract import Epoch, Report
from trials.tasks.work import Assignment, FinalTest


@dataclass
class Attempt:
    trial: Trial
    since: float = field(default_factory=time.monotonic)
    """It is when the epoch in progress began."""
    started: bool = False
    reported: int = 0
    dismissed: bool = False
    """It is true once the job has been told to stop, after which its reports are stale."""

    @property
    def epoch_seconds(self) -> float:
        return (time.monotonic() - self.since) * self.started


class Driver:
    """Starts one study's trials on the back end, and commits what they report.

    If any method raises, the driver's state may be ahead of the database, so discard it.
    """

    def __init__(self, lease: Lease, home: Home, backend: Backend) -> None:
        self.lease, self.study, self._backend = lease, lease.study, backend
        self._plan, self._folder = lease.study.plan, home.study(lease.study.uid)
        self.attempts: dict[int, Attempt] = {}
        self._stages = Stages(lease, home)
        self._search = self._stages.search
        self._lifecycle = TrialLifecycle(self._plan, self._search)
        self._asking = self.study.stage == "search"
        self._waiting: list[Trial] = []
        self._clock = time.monotonic()
        self._needs = work.needs_of(self._plan)
        self._alone: set[tuple[Role, int]] = set()
        """These are the trials that ran out of memory while they shared a GPU."""
        self._pace, self._leader = self._set_pace(), self.study.tally.leader
        with lease.changing():
            self.study.state = "running"
            if not backend.capacity(self._needs):
                self.study.message = backend.describe(self._needs)
            inputs = self._plan.task.inputs(self._folder.path, test=True).values()
            if any(path.is_relative_to(self._folder.path) and not path.exists() for path in inputs):
                self.study.state = "paused"
                self.study.message = (
                    f"Its data is not under the home {home.path}. Set HPO_HOME to the home that "
                    "it was created with, or run its study file again."
                )
        if self.active:
            self._stages.clean_up()
            for trial in self._stages.unfinished:
                self._retry(trial, "its controller was lost")

    @property
    def active(self) -> bool:
        return self.study.state in ACTIVE_STATES

    @property
    def wants_worker(self) -> bool:
        return self.active and (bool(self._waiting) or self._may_ask())

    @property
    def needs(self) -> Needs:
        """Returns the needs of the job that it would start next."""
        trial = self._waiting[0] if self._waiting else None
        if trial and trial.role == "test":
            return Needs()
        if trial and (trial.role, trial.number) in self._alone:
            return self._needs.model_copy(update={"alone": True})
        return self._needs

    def start(self, job_id: int) -> None:
        self._count_time()
        needs = self.needs
        is_new = not self._waiting
        trial = self._search.ask(self._trial_seconds()) if is_new else self._waiting.pop(0)
        checkpoints = self._folder.checkpoints(trial.role, trial.number)
        if trial.checkpoint and not (checkpoints / trial.checkpoint).is_file():
            trial.checkpoint = None  # Training is repeatable, so only time is lost.
        trial.begin_attempt()
        self.study.message = self._stages.message
        with self.lease.changing() as change:
            (change.add_trial if is_new else change.save_trial)(trial)
            # Under the lock, so that a study's deletion cannot come between.
            checkpoints.mkdir(parents=True, exist_ok=True)
        task: Assignment | FinalTest
        if trial.role == "test":
            winner, runs = self._stages.winner(), self._stages.tested()
            task = work.final_test(self._plan, trial, winner, runs, self._folder)
        else:
            task = work.assignment(self._plan, trial, self._folder.path, checkpoints)
        log = self._folder.log(trial.role, trial.number)
        self._backend.start(
            Job(id=job_id, work=task, needs=needs, checkpoint=trial.checkpoint, log=log)
        )
        self.attempts[job_id] = Attempt(trial)

    def sample_ahead(self) -> None:
        """Samples the next trial while the workers train, so that none waits for the sampler."""
        if self.active and self.attempts and self._may_ask():
            self._search.prepare(self._trial_seconds())

    def handle(self, event: Event, outranked: Callable[[], bool]) -> None:
        """Acts on an event from one of the study's jobs.

        `outranked` says whether another study has a better claim to the job's worker.
        """
        self._count_time()
        attempt = self.attempts[event.job]
        if isinstance(event, Ended):
            del self.attempts[event.job]
            self._on_ended(attempt, event)
        elif isinstance(event, Started):
            attempt.started, attempt.since = True, time.monotonic()
        elif isinstance(event, Reported) and not attempt.dismissed:
            self._on_report(attempt, event.report)
            # A trial gives up its worker only at a checkpoint, where no training is lost.
            if attempt.trial.state != "running" or (event.report.checkpoint and outranked()):
                self._dismiss(event.job)

    def watch(self) -> None:
        """Ends trials that are past a time limit, and moves the study on when a stage is done."""
        self._count_time()
        spent = self.study.seconds
        for job, attempt in self.attempts.items():
            trial, silent = attempt.trial, attempt.epoch_seconds
            ending = self._lifecycle.overdue(trial, silent, spent, self._deadlines())
            if self.active and not attempt.dismissed and ending:
                trial.seconds += silent
                self._end(trial, ending)
                self._dismiss(job)
        for trial in list(self._waiting):
            ending = self._lifecycle.out_of_time(trial, spent, self._deadlines())
            if self.active and ending:
                self._waiting.remove(trial)
                self._end(trial, ending)
        if self.active and not self.attempts and not self.wants_worker:
            self._asking = False
            self._waiting = self._stages.advance()

    def release(self, *, pause: str | None = None) -> None:
        """Gives up the lease, and queues the study or pauses it with the message `pause`.

        The attempts that this interrupts do not count against their trials.
        """
        self._count_time()
        with self.lease.changing() as change:
            for trial in [*self._waiting, *(each.trial for each in self.attempts.values())]:
                if trial.state == "running" and trial.stalls:
                    trial.stalls -= 1
                    change.save_trial(trial)
            self.study.state = "paused" if pause else "queued"
            self.study.message = pause or self.study.message
            change.release()

    def _set_pace(self) -> Pace:
        return set_pace(self._search.history, self._plan, self._backend.capacity(self._needs))

    def _count_time(self) -> None:
        before, self._clock = self._clock, time.monotonic()
        if self.attempts:
            self.study.seconds += self._clock - before

    def _may_ask(self) -> bool:
        if self._asking and self.study.seconds >= self._deadlines().search_ends:
            self._asking = False  # This is final, even if the deadline later moves out.
        return self._asking and not self._search.exhausted

    def _deadlines(self) -> Pace:
        """Returns the deadlines, keeping no time back for finalists until a trial has a score."""
        pace = self._pace
        return pace if self.study.tally.tries else replace(pace, search_ends=pace.finalists_end)

    def _trial_seconds(self) -> float:
        return min(self._pace.trial_share, self._deadlines().search_ends - self.study.seconds)

    def _on_report(self, attempt: Attempt, report: Report) -> None:
        trial, superseded = attempt.trial, attempt.trial.checkpoint
        if report.epoch.epoch != attempt.reported:  # Repeating one epoch counts as hanging.
            attempt.since, attempt.reported = time.monotonic(), report.epoch.epoch
        self._save(trial, self._lifecycle.report(trial, report))
        if superseded and superseded != trial.checkpoint:
            (self._folder.checkpoints(trial.role, trial.number) / superseded).unlink(
                missing_ok=True
            )

    def _on_ended(self, attempt: Attempt, event: Ended) -> None:
        trial = attempt.trial
        if attempt.dismissed:
            if trial.state == "running":
                self._waiting.append(trial)
        elif event.status in ("lost", "stopped"):
            self._retry(trial, event.detail)
        elif event.status == "out_of_memory" and event.crowded:
            self._alone.add((trial.role, trial.number))
            self._retry(trial, event.detail)
        else:
            trial.seconds += attempt.epoch_seconds
            self._lifecycle.exit(trial, event.status, event.detail)
            self._save(trial, outcome=event.outcome)
        if trial.role == "test":
            self._stages.clean_up()
        elif trial.role == "search" and trial.state != "running" and not self._keeps(trial.number):
            cleanup.drop_checkpoints(self._folder, trial.role, trial.number)
        else:
            cleanup.drop_uncommitted(self._folder, trial)

    def _keeps(self, number: int) -> bool:
        return ("search", number) in cleanup.policy_trials(self.study)

    def _retry(self, trial: Trial, cause: str) -> None:
        if self.active:
            self._lifecycle.exit(trial, "lost", cause)
        if self.active and trial.state != "running":
            self._save(trial)
        else:
            self._waiting.append(trial)

    def _dismiss(self, job: int) -> None:
        self.attempts[job].dismissed = True
        self._backend.stop(job)

    def _end(self, trial: Trial, ending: Ending) -> None:
        self._lifecycle.end(trial, ending)
        self._save(trial)

    def _save(
        self, trial: Trial, epoch: Epoch | None = None, outcome: dict[str, Any] | None = None
    ) -> None:
        with self.lease.changing() as change:
            if trial.role == "test":
                self._stages.conclude(change, trial, outcome)
            self._lifecycle.save(change, self._folder, trial, epoch)
        if trial.role == "search" and trial.state != "running":
            former, self._leader = self._leader, self.study.tally.leader
            if former and not self._keeps(former.best.number):
                cleanup.drop_checkpoints(self._folder, "search", former.best.number)
            self._pace = self._set_pace()
