"""Runs one study's trials, for as long as its lease holds."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hpo.backends.protocol import WAITING, Backend, Ended, Event, Job, Needs, Reported, Started
from hpo.controller import cleanup, work
from hpo.controller.stages import Stages
from hpo.domain.documents import ACTIVE_STATES
from hpo.domain.home import Home
from hpo.domain.limits import MAX_EPOCHS
from hpo.domain.trial import Ending, Role, Trial
from hpo.search.pacing import Pace, overrun, set_pace
from hpo.store.leases import Lease
from trials.contract import Assignment, Epoch, FinalTest, Report

_SAVING_SECONDS = 300
_NO_REPORT = (
    "the trainer exited without reporting an epoch; after each it must print a line such as "
    '{"epoch": 1, "score": 0.5}, counting from 1'
)


@dataclass
class Attempt:
    trial: Trial
    since: float = field(default_factory=time.monotonic)
    """When the epoch in progress began."""
    started: bool = False
    reported: int = 0
    dismissed: bool = False
    """Told to stop: whatever else it reports is stale."""

    @property
    def epoch_seconds(self) -> float:
        return time.monotonic() - self.since


class Driver:
    """If any method raises, its memory may be ahead of the database: discard the driver."""

    def __init__(self, lease: Lease, home: Home, backend: Backend) -> None:
        self.lease, self.study, self._backend = lease, lease.study, backend
        self._plan, self._folder = lease.study.plan, home.study(lease.study.uid)
        self.attempts: dict[int, Attempt] = {}
        self._stages = Stages(lease, self._folder)
        self._search = self._stages.search
        self._searching = not self._stages.reruns
        self._waiting: list[Trial] = []
        self._clock = time.monotonic()
        self._needs = work.needs_of(self._plan)
        self._alone: set[tuple[Role, int]] = set()
        """The trials that ran out of memory while they shared a GPU."""
        self._pace = self._set_pace()
        with lease.changing():
            self.study.state = "running"
            if not backend.capacity(self._needs):
                self.study.message = backend.describe(self._needs)
            if self._plan.market and not self._folder.all_bars.is_file():
                self.study.state = "paused"
                self.study.message = (
                    f"Its bars are not under the home {home.path}. Set HPO_HOME to the home that "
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
        """Of the job that it would start next."""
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
        if (self.study.message or "").startswith(WAITING):
            self.study.message = None
        with self.lease.changing() as change:
            (change.add_trial if is_new else change.save_trial)(trial)
            # Under the lock, so that a study's deletion cannot come between.
            checkpoints.mkdir(parents=True, exist_ok=True)
        task: Assignment | FinalTest
        if trial.role == "test":
            task = work.examination(self._plan, self._stages.winner(), self._folder)
        else:
            task = work.assignment(self._plan, trial, self._folder.search_bars, checkpoints)
        log = self._folder.log(trial.role, trial.number)
        self._backend.start(
            Job(id=job_id, work=task, needs=needs, checkpoint=trial.checkpoint, log=log)
        )
        self.attempts[job_id] = Attempt(trial)

    def sample_ahead(self) -> None:
        """Done while the workers train, so that none of them waits for the sampler."""
        if self.active and self.attempts and self._may_ask():
            self._search.prepare(self._trial_seconds())

    def handle(self, event: Event, outranked: Callable[[], bool]) -> None:
        """`outranked` says whether another study has a better claim to this worker."""
        self._count_time()
        attempt = self.attempts[event.job]
        if isinstance(event, Ended):
            del self.attempts[event.job]
            self._on_ended(attempt, event)
        elif isinstance(event, Started):
            attempt.started, attempt.since = True, time.monotonic()
        elif isinstance(event, Reported) and not attempt.dismissed:
            self._on_report(attempt, event.report)
            # Only at a checkpoint does giving way cost nothing.
            if attempt.trial.state != "running" or (event.report.checkpoint and outranked()):
                self._dismiss(event.job)

    def watch(self) -> None:
        """Acts on what only the clock can tell, and moves the study on when a stage is done."""
        self._count_time()
        for job, attempt in self.attempts.items():
            if self.active and not attempt.dismissed and (ending := self._overdue(attempt)):
                attempt.trial.seconds += attempt.epoch_seconds * attempt.started
                self._end(attempt.trial, ending)
                self._dismiss(job)
        for trial in list(self._waiting):
            if self.active and (ending := self._out_of_time(trial)):
                self._waiting.remove(trial)
                self._end(trial, ending)
        if self.active and not self.attempts and not self.wants_worker:
            self._searching = False
            self._waiting = self._stages.advance()

    def release(self, *, pause: str | None = None) -> None:
        """Hands the study back. Being interrupted in good order is held against no trial."""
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
        if self._searching and self.study.seconds >= self._search_ends():
            self._searching = False  # For good, even if the pace later leaves a little more.
        return self._searching and not self._search.exhausted

    def _search_ends(self) -> float:
        """Until some trial has a score, there is nothing to keep time back for."""
        scored = self.study.tally.tries > 0
        return self._pace.search_ends if scored else self._pace.finalists_end

    def _trial_seconds(self) -> float:
        return min(self._pace.trial_share, self._search_ends() - self.study.seconds)

    def _out_of_time(self, trial: Trial) -> Ending | None:
        deadline = self._search_ends() if trial.role == "search" else self._pace.finalists_end
        if trial.role == "test" or self.study.seconds < deadline:
            return None
        return Ending("budget", f"budget.time left no room for it after epoch {trial.last_epoch}")

    def _overdue(self, attempt: Attempt) -> Ending | None:
        trial, silent = attempt.trial, attempt.epoch_seconds
        if trial.role == "test":
            return None
        limit = self._plan.spec.budget.epoch_time
        if attempt.started and silent > limit:
            after = f"after epoch {trial.last_epoch}" if trial.epochs else "from its start"
            return Ending("hung", f"no report came within budget.epoch_time, {limit:g} s, {after}")
        if trial.last_epoch == self._plan.training.epochs and silent < _SAVING_SECONDS:
            return self._out_of_time(trial)  # Its trainer is saving, on its way out.
        seconds = trial.seconds + silent * attempt.started
        return self._out_of_time(trial) or overrun(trial, seconds, self._pace, self._plan)

    def _on_report(self, attempt: Attempt, report: Report) -> None:
        trial, epoch = attempt.trial, report.epoch
        if epoch.epoch > MAX_EPOCHS:
            detail = f"the trainer reported epoch {epoch.epoch}, past the limit of {MAX_EPOCHS}"
            self._end(trial, Ending("crashed", detail))
            return
        if epoch.epoch != attempt.reported:  # Saying one thing for ever is a way to hang.
            attempt.since, attempt.reported = time.monotonic(), epoch.epoch
        superseded = trial.checkpoint
        trial.checkpoint, trial.device = report.checkpoint, report.device
        trial.seconds += report.seconds
        ending = self._search.report(trial, epoch)
        # A trainer command is left to exit by itself, since it may still have to save.
        if (
            ending is None
            and self._plan.spec.built_in
            and epoch.epoch == self._plan.training.epochs
        ):
            ending = Ending()
        if ending:
            self._end(trial, ending, epoch=epoch)
        else:
            with self.lease.changing() as change:
                change.save_trial(trial, epoch)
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
            trial.seconds += attempt.epoch_seconds * attempt.started
            if event.status in ("crashed", "out_of_memory"):
                self._end(trial, Ending(event.status, event.detail))
            elif trial.epochs or trial.role == "test":
                self._end(trial, Ending(), outcome=event.outcome)
            else:
                self._end(trial, Ending("crashed", _NO_REPORT))
        if trial.role == "test":
            self._stages.clean_up()
        elif trial.role == "search" and trial.state != "running" and not self._keeps(trial.number):
            cleanup.drop_checkpoints(self._folder, trial.role, trial.number)
        else:
            cleanup.drop_uncommitted(self._folder, trial)

    def _keeps(self, number: int) -> bool:
        return ("search", number) in cleanup.policy_trials(self.study)

    def _retry(self, trial: Trial, cause: str) -> None:
        if self.active and (ending := trial.lost(cause)):
            self._end(trial, ending)
        else:
            self._waiting.append(trial)

    def _dismiss(self, job: int) -> None:
        self.attempts[job].dismissed = True
        self._backend.stop(job)

    def _end(
        self,
        trial: Trial,
        ending: Ending,
        *,
        epoch: Epoch | None = None,
        outcome: dict[str, Any] | None = None,
    ) -> None:
        former = self.study.tally.leader
        self._search.end(trial, ending)
        with self.lease.changing() as change:
            if trial.role == "test":
                self._stages.conclude(change, trial, outcome)
            change.save_trial(trial, epoch)
            if trial.role == "search" and (dead := self._search.broken()):
                for other in self._search.abandon():
                    change.save_trial(other)
                self._stages.fail(self._search.broken_sentence(dead), dead)
        if former and not self._keeps(former.best.number):
            cleanup.drop_checkpoints(self._folder, "search", former.best.number)
        if trial.role == "search":
            self._pace = self._set_pace()
