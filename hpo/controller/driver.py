"""Runs one study's trials, for as long as its lease holds."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from hpo.backends.machine import CLOCK
from hpo.backends.protocol import Asked, Backend, Ended, Event, Job, Needs, Noted, Reported, Started
from hpo.config.plan import Plan
from hpo.controller import cleanup, storage_faults, work
from hpo.controller.comebacks import Comebacks
from hpo.controller.edits import Edits
from hpo.controller.notes import take_note
from hpo.controller.restoring import Restoration, Restorations
from hpo.controller.stages import Stages
from hpo.controller.timekeeper import Timekeeper
from hpo.controller.trial_lifecycle import TrialLifecycle
from hpo.schemas.documents import ACTIVE_STATES
from hpo.schemas.run import Ending, Role, Trial
from hpo.storage.home import Home
from hpo.storage.leases import Lease
from trials.common.contract import Epoch, Report
from trials.common.files import bytes_in, remove
from trials.rl.work import Assignment, FinalTest
from trials.runners.runner import Note


@dataclass
class Attempt:
    trial: Trial
    since: float = field(default_factory=CLOCK.now)
    """It is when the epoch in progress began."""
    started: bool = False
    reported: int = 0
    dismissed: bool = False
    """It is true once the job has been told to stop, after which its reports are stale."""
    restoration: Restoration | None = None
    """It is set where the trial has ended, and only its files are being made again."""

    @property
    def epoch_seconds(self) -> float:
        return (CLOCK.now() - self.since) * self.started


class Driver:
    """Starts one study's trials on the back end, and commits what they report.

    If any method raises, the driver's state may be ahead of the database, so discard it.
    """

    def __init__(self, lease: Lease, home: Home, backend: Backend, controller: str) -> None:
        self.lease, self.study, self._backend = lease, lease.study, backend
        self._home, self._folder, self._controller = home, home.study(lease.study.uid), controller
        self.attempts: dict[int, Attempt] = {}
        self._stages = Stages(lease, home)
        self._search = self._stages.search
        self._sampling = ThreadPoolExecutor(1, "sampler")
        self._search.lookahead.submit = self._sampling.submit
        self._lifecycle = TrialLifecycle(self._plan, self._search)
        self._comebacks = Comebacks(self.study, self._folder)
        self._restorations = Restorations(self.study)
        self._waiting: list[Trial] = []
        self._after_restoring: list[Trial] = []
        """It holds a test that met a damaged checkpoint."""
        self._needs = work.needs_of(self._plan)
        self._alone: set[tuple[Role, int]] = set()
        """These are the trials that ran out of memory while they shared a GPU."""
        self._edits = Edits(lease, self._search)
        self._time = Timekeeper(self.study, self._search.history, self._capacity)
        self._leader = self.study.progress.leader
        with lease.changing():
            self.study.state = "running"
            if not self._capacity():
                self.study.message = backend.describe(self._needs)
            if why := storage_faults.damaged_inputs(home, self.study):
                self.study.state, self.study.message = "paused", why
        if self.active:
            self._drop_waiting()
            self._stages.clean_up()
            for trial in self._stages.unfinished:
                if self.active:
                    self._lifecycle.orphan(trial)
                self._requeue(trial)

    @property
    def _plan(self) -> Plan:
        return self.study.plan

    @property
    def active(self) -> bool:
        return self.study.state in ACTIVE_STATES

    @property
    def wants_worker(self) -> bool:
        if self._edits.pending and self.attempts:
            return False
        return self.active and (bool(self._waiting) or self._upcoming is not None)

    @property
    def needs(self) -> Needs:
        """Returns the needs of the job that it would start next."""
        trial = self._waiting[0] if self._waiting else None
        if trial and trial.role == "test":
            return Needs()
        if trial and (trial.role, trial.number) in self._alone:
            return self._needs.model_copy(update={"alone": True})
        return self._needs

    def start(self, job_id: int) -> bool:
        """Starts its next job. Returns False if, with the time that has passed, it wants none."""
        self._count_time()
        if not self._edits.allow_start(training=bool(self.attempts)):
            return False
        needs = self.needs
        if not (taken := self._take()):
            return False
        trial, is_new = taken
        if trial.state != "running":
            return self._restore(job_id, trial)
        self._comebacks.prepare(trial, self._controller)
        checkpoints = self._folder.checkpoints(trial)
        trial.begin_attempt()
        self.study.message = self._stages.message
        with self.lease.changing() as change:
            (change.add_trial if is_new else change.save_trial)(trial)
            # Under the lock, so that neither a deletion nor a successor can come between.
            if trial.replayed == 0:
                cleanup.drop_checkpoints(self._folder, trial.role, trial.number)
            checkpoints.mkdir(parents=True, exist_ok=True)
        task: Assignment | FinalTest
        if trial.role == "test":
            finals, runs = self._stages.finals, self._stages.tested()
            task = work.final_test(self._plan, trial, finals, runs, self._folder)
        else:
            task = self._assignment(trial, checkpoints)
        log = self._folder.log(trial.role, trial.number)
        earlier = self._folder.checkpoints(trial, trial.inherits)
        inherits = None if earlier == checkpoints else earlier.name
        self._backend.start(
            Job(
                id=job_id,
                work=task,
                needs=work.sized(needs, self._plan, self.study.uid, task),
                checkpoint=trial.checkpoint,
                inherits=inherits,
                log=log,
            )
        )
        self.attempts[job_id] = Attempt(trial)
        return True

    def _assignment(self, trial: Trial, checkpoints: Path) -> Assignment:
        task = work.assignment(self._plan, trial, self._folder.path, checkpoints)
        return task.model_copy(update={"counts_from_zero": self.study.progress.counts_from_zero})

    def _restore(self, job_id: int, trial: Trial) -> bool:
        restoration = Restoration(trial, self._folder)
        self.study.message = f"Training {trial.role} trial {trial.number} again: its files are lost"
        with self.lease.changing():
            restoration.scratch.mkdir(parents=True)
        task = self._assignment(replace(trial, replayed=0), restoration.scratch)
        log = self._folder.log(trial.role, trial.number)
        needs = work.sized(self._needs, self._plan, self.study.uid, task)
        self._backend.start(Job(id=job_id, work=task, needs=needs, log=log))
        self.attempts[job_id] = Attempt(trial, restoration=restoration)
        return True

    def _take(self) -> tuple[Trial, bool] | None:
        """Returns the trial to train next, and whether it is new."""
        self._reconsider()
        if self._waiting:
            return self._waiting.pop(0), False
        upcoming = self._upcoming
        self._reconsider()
        if not isinstance(upcoming, Trial):
            return (self._search.ask(self._time.trial_seconds()), True) if upcoming else None
        if self.study.stage == "finalists":
            return self._stages.finals.rerun(upcoming), True
        self._search.bring_back(upcoming)
        self._comebacks.brought_back(upcoming)
        return upcoming, False

    @cached_property
    def _upcoming(self) -> Trial | Literal["new"] | None:
        """Says what a free worker should train: a new trial, one set aside, or a finalist again."""
        if self.study.stage == "finalists" and not self.study.progress.restoring:
            return self._stages.finals.next_entrant(self._time.finalists_room())
        if not self._time.searching():
            return None
        busy = {each.trial.number for each in self.attempts.values()}
        return self._search.upcoming(self._time.search_epochs(), busy)

    def _reconsider(self) -> None:
        vars(self).pop("_upcoming", None)

    def awaits_sampler(self, patience: float) -> bool:
        """Says whether its next job is a new trial, not yet sampled after `patience` seconds."""
        if self._waiting or self._upcoming != "new":
            return False
        self._sample_ahead()
        return not self._search.lookahead.ready(patience)

    def end_turn(self) -> None:
        """Stores the turn's writes, and has the next trials sampled while the workers train."""
        self.lease.flush()
        if self.active and self.attempts and self._time.searching():
            self._sample_ahead()

    def _sample_ahead(self) -> None:
        self._search.sample_ahead(self._time.trial_seconds(), self._capacity())

    def close(self) -> None:
        self._sampling.shutdown(wait=False, cancel_futures=True)

    def handle(self, event: Event, outranked: Callable[[], bool]) -> None:
        """Acts on an event from one of the study's jobs.

        `outranked` says whether another study has a better claim to the job's worker.
        """
        self._count_time()
        self._reconsider()
        attempt = self.attempts[event.job]
        if isinstance(event, Ended):
            del self.attempts[event.job]
            self._edits.trial_ended()
            if not attempt.dismissed and event.status != "finished":
                folder = self._folder.checkpoints(attempt.trial)
                storage_faults.require_sound(self._home, self.study, folder)
            (self._on_restored if attempt.restoration else self._on_ended)(attempt, event)
        elif isinstance(event, Started):
            attempt.started, attempt.since = True, CLOCK.now()
        elif attempt.dismissed:
            return
        elif isinstance(event, Reported) and event.report.partial:
            attempt.since = CLOCK.now()
            if not attempt.restoration:
                self._lifecycle.report(attempt.trial, event.report)
        elif attempt.restoration:
            attempt.since = CLOCK.now()
            if isinstance(event, Asked):
                self._backend.answer(event.job, False)
            elif isinstance(event, Reported) and attempt.restoration.has_arrived(event.report):
                self._dismiss(event.job)
        elif isinstance(event, Asked):
            prune = self._lifecycle.advice(attempt.trial) is not None
            self.lease.once_stored(partial(self._backend.answer, event.job, prune))
        elif isinstance(event, Noted):
            self._save(attempt.trial, note=event.note)
            if attempt.trial.state != "running":
                self._dismiss(event.job)
        elif isinstance(event, Reported):
            trial, report = attempt.trial, event.report
            if accepted := self._comebacks.accepts(trial, report):
                self._on_report(attempt, report)
            stopped = not accepted or trial.state != "running" or trial.set_aside
            # A trial gives up its worker only at a checkpoint, where no training is lost.
            if stopped or (report.checkpoint and outranked()):
                self._dismiss(event.job)

    def watch(self) -> None:
        """Ends trials that are past a time limit, and moves the study on when a stage is done."""
        self._count_time()
        spent = self.study.seconds
        for job, attempt in self.attempts.items():
            trial, silent = attempt.trial, attempt.epoch_seconds
            if attempt.restoration:
                if not attempt.dismissed and self._lifecycle.hung(trial, silent):
                    self._dismiss(job)
                continue
            ending = self._lifecycle.overdue(trial, silent, spent, self._time.deadlines())
            if self.active and not attempt.dismissed and ending:
                trial.seconds += silent
                self._end(trial, ending)
                self._dismiss(job)
        for trial in [each for each in self._waiting if each.state == "running"]:
            ending = self._lifecycle.out_of_time(trial, spent, self._time.deadlines())
            if self.active and ending:
                self._waiting.remove(trial)
                self._end(trial, ending)
        if self.active and not self.attempts and not self.wants_worker:
            self._time.end_search()
            self._drop_waiting(everyone=True)
            if self.active:
                self._waiting = self._next_trials()
            self._reconsider()

    def _next_trials(self) -> list[Trial]:
        self.lease.flush()
        if damaged := self._stages.damaged():
            return damaged
        delayed, self._after_restoring = self._after_restoring, []
        return delayed or self._stages.advance(self._time.finalists_room())

    def release(self, *, pause: str | None = None) -> None:
        """Gives up the lease, and queues the study or pauses it with the message `pause`.

        The attempts that this interrupts do not count against their trials.
        """
        self._count_time()
        with self.lease.changing() as change:
            for trial in [*self._waiting, *(each.trial for each in self.attempts.values())]:
                if trial.state == "running":
                    trial.stalls = max(0, trial.stalls - 1)
                    if trial.controller == self._controller:  # Its workers have been ended.
                        trial.controller = None
                    change.save_trial(trial)
            self.study.state = "paused" if pause else "queued"
            self.study.message = pause or self.study.message
            change.release()

    def _capacity(self) -> int:
        return self._backend.capacity(self._needs)

    def _count_time(self) -> None:
        self._time.count(training=any(not each.restoration for each in self.attempts.values()))

    def _on_report(self, attempt: Attempt, report: Report) -> None:
        trial, superseded = attempt.trial, attempt.trial.checkpoint
        if report.epoch.epoch != attempt.reported:  # Repeating one epoch counts as hanging.
            attempt.since, attempt.reported = CLOCK.now(), report.epoch.epoch
        self._save(trial, self._lifecycle.report(trial, report))
        if superseded and superseded != trial.checkpoint:
            self.lease.once_stored(partial(remove, self._folder.checkpoints(trial) / superseded))

    def _on_restored(self, attempt: Attempt, event: Ended) -> None:
        assert attempt.restoration is not None
        with self.lease.changing() as change:
            if self._restorations.close(attempt.restoration, event):
                change.save_row(attempt.trial)

    def _on_ended(self, attempt: Attempt, event: Ended) -> None:
        trial = attempt.trial
        if attempt.dismissed:
            if trial.state == "running" and not trial.set_aside:
                self._waiting.append(trial)
        elif self._comebacks.failed(trial, event):
            self._waiting.append(trial)
        elif trial.role == "test" and event.status == "crashed" and self._stages.damaged():
            self._after_restoring = [trial]
        elif event.status in ("lost", "stopped"):
            self._retry(trial, event.detail)
        elif event.status == "out_of_memory" and event.crowded:
            self._alone.add((trial.role, trial.number))
            self._retry(trial, event.detail)
        else:
            trial.seconds += attempt.epoch_seconds
            trial.saved_bytes = bytes_in(self._folder.checkpoints(trial))
            self._lifecycle.exit(trial, event.status, event.detail)
            self._save(trial, outcome=event.outcome)
        searched = trial.role == "search" and trial.state != "running"
        if trial.role == "test":
            self._stages.clean_up()
        elif not (searched and self._drop_unless_kept(trial.number)):
            self.lease.once_stored(partial(cleanup.drop_uncommitted, self._folder, trial))
        if trial.set_aside and self.active:
            self._drop_waiting()
            self._time.set_pace()

    def _drop_waiting(self, *, everyone: bool = False) -> None:
        """Ends the trials that were set aside and can no longer hope to come back."""
        busy = {attempt.trial.number for attempt in self.attempts.values()}
        for trial, ending in self._search.dropped(everyone=everyone):
            if self.active and trial.number not in busy:
                self._end(trial, ending)
                self._drop_unless_kept(trial.number)

    def _drop_unless_kept(self, number: int) -> bool:
        if unwanted := ("search", number) not in cleanup.policy_trials(self.study):
            self.lease.once_stored(
                partial(cleanup.drop_checkpoints, self._folder, "search", number)
            )
        return unwanted

    def _retry(self, trial: Trial, cause: str) -> None:
        if self.active:
            self._lifecycle.exit(trial, "lost", cause)
        self._requeue(trial)

    def _requeue(self, trial: Trial) -> None:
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
        self,
        trial: Trial,
        epoch: Epoch | None = None,
        outcome: dict[str, Any] | None = None,
        note: Note | None = None,
    ) -> None:
        """Defers the writes, so that all of a turn's reports share a transaction."""
        if trial.role == "test":
            with self.lease.changing() as change:
                self._stages.conclude(change, trial, outcome)
                change.save_row(trial)
            return
        writes = self.lease.deferred()
        if note:
            take_note(note, trial, self._lifecycle, writes)
        self._lifecycle.save(writes, self._folder, trial, epoch)
        if not self.active:
            self.lease.flush()
        if trial.role == "search" and trial.state != "running":
            former, self._leader = self._leader, self.study.progress.leader
            if former:
                self._drop_unless_kept(former.best.number)
            self._time.set_pace()
