"""Trains one study's runs on this machine for a service elsewhere, as `hpo worker` does.

It has at most one update under way, and repeats that until it is answered. Trainers go on
meanwhile, so an outage of the service costs no training.
"""

import itertools
import os
import re
import socket
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from hpo.backends.exchange import Brief, Leased, Order, Orders, RunUpdate, Update
from hpo.backends.local import LocalBackend
from hpo.backends.protocol import Asked, Backend, Ended, Event, Job, Needs, Reported
from hpo.client.leased import LeasedRun
from hpo.client.trainers import OwnTrainer
from hpo.client.transport import Transport, route
from hpo.schemas.errors import ConflictError, StudyFailedError, UnavailableError
from trials.common.errors import InputError
from trials.common.files import remove
from trials.common.gpus import find_gpus
from trials.common.processes import caught_signals, new_mark
from trials.runners.command.runner import NOT_STARTED

_ANSWER_SECONDS, _LAST_ANSWER_SECONDS = 30, 5
_FIRST_CONTACT_SECONDS = 60
_POLL_SECONDS, _RETRY_SECONDS = 0.1, 1.0
# Between updates: while reports wait, while it has room for a run, and at most.
_BUSY_SECONDS, _IDLE_SECONDS, _QUIET_SECONDS = 0.25, 1.0, 3.0
_RESTRAINT = 10
"""A slow service gets reports in batches, so that it stays quick for those who wait for a run."""
_UPDATE_BYTES = 120_000  # Escaped as JSON, its logs and events fit within the usual `file_bytes`.
_MOST_STILLBORN, _MOST_UPLOADS = 4, 5
_CANNOT_START = re.compile(
    rf"{NOT_STARTED}|exited with status 12[67]\b|can't open file|No module named|ImportError"
    r"|SyntaxError|IndentationError|error while loading shared libraries|unrecognized arguments"
    r"|the following arguments are required"
)
_JSON = {"Content-Type": "application/json"}


class StudyLine(Transport):
    """Calls the routes that serve one study's workers."""

    def __init__(self, server: str | None, token: str | None, study: str) -> None:
        if not (server := server or os.environ.get("HPO_SERVER")):
            raise InputError(
                "HPO_SERVER (--server) is not set. Give the URL of `hpo serve`, such as "
                "http://head:8000."
            )
        super().__init__(server, token or os.environ.get("HPO_TOKEN"), timeout=_ANSWER_SECONDS)
        self.study = study

    def brief(self, say: Callable[[str], None]) -> Brief:
        """Waits only briefly for a service that has never answered, since its URL may be wrong."""
        deadline, said = time.monotonic() + _FIRST_CONTACT_SECONDS, False
        while True:
            try:
                return self._call(Brief, "GET", route("studies", self.study, "brief"))
            except UnavailableError as error:
                if time.monotonic() > deadline:
                    raise
                if not said:
                    say(f"{error} Trying again for {_FIRST_CONTACT_SECONDS} s.")
                said = True
                time.sleep(_RETRY_SECONDS)

    def exchange(self, update: Update, seconds: float = _ANSWER_SECONDS) -> Orders:
        path, sent = route("studies", self.study, "exchange"), update.model_dump_json()
        return self._call(Orders, "POST", path, content=sent, headers=_JSON, timeout=seconds)

    def send_files(self, run: LeasedRun) -> None:
        path = route("studies", self.study, "trials", run.number, "files")
        with run.packed().open("rb") as file:
            self._send("PUT", path, content=file, params={"attempt": run.attempt}, timeout=600)


class Worker:
    def __init__(
        self,
        line: StudyLine,
        brief: Brief,
        trainer: OwnTrainer,
        backend: Backend,
        say: Callable[[str], None],
        accept_changes: bool = False,
    ) -> None:
        self._line, self._trainer, self._backend, self._say = line, trainer, backend, say
        self._needs, self._accept_changes = needs_for(brief), accept_changes
        self._quiet = min(_QUIET_SECONDS, brief.lease_seconds / 4)
        self._mark, self._jobs, self._runs = new_mark(), itertools.count(), dict[int, LeasedRun]()
        self._uploads = ThreadPoolExecutor(1, "upload")
        self._unanswered: tuple[Update, list[LeasedRun]] | None = None
        self._sent_at, self._latency, self._outage = -_QUIET_SECONDS, 0.0, False
        self._has_trained = self._has_reported = self._others_score = False
        self._stillborn: set[int] = set()
        """The runs that have died at their start since one last reported."""
        self._trouble: InputError | None = None
        """Why it takes no further run, and leaves once those that it has are over."""

    def work(self, folder: Path, stopping: Callable[[], object]) -> Orders | None:
        """Returns the service's last word once the study has ended, or None if it was stopped."""
        try:
            while True:
                events = self._backend.poll(_POLL_SECONDS)
                # A scheduler signals the trainers too, so how they ended then means nothing.
                if stopping():
                    return None
                for event in events:
                    self._hear(event)
                if self._trouble and not self._runs:
                    raise self._trouble
                if self._due() and (orders := self._exchange()):
                    if orders.state not in ("running", "paused"):
                        self._runs.clear()
                        return orders
                    for leased in orders.leased:
                        self._start(leased, folder)
        finally:
            self._leave()

    def _hear(self, event: Event) -> None:
        if not (run := self._runs.get(event.job)):
            return
        if isinstance(event, Reported):
            for warning in () if self._has_reported else self._trainer.warnings:
                self._say(f"Warning: {warning}")
            self._has_reported, self._stillborn = True, set()
        if isinstance(event, Ended) and not run.stopping:
            if run.reported is None and self._cannot_train(run, event):
                del self._runs[run.job]  # It is handed back as this worker leaves.
                return
            if not self._has_trained:
                self._has_trained = True
                self._trainer.has_trained()
        run.hear(event)

    def _cannot_train(self, run: LeasedRun, event: Ended) -> bool:
        """Says whether a run died unreported through the fault of this machine or its command.

        Such a worker must leave, or it would go through the study's whole budget in minutes.
        """
        unproven = event.status == "crashed" and not self._has_reported
        if event.status == "lost" or (unproven and self._others_score):
            self._stillborn.add(run.number)
        broken = unproven and _CANNOT_START.search(event.detail)
        if not (broken or len(self._stillborn) >= _MOST_STILLBORN):
            return False
        self._trouble = self._trouble or InputError(
            f"The trainer cannot start on {socket.gethostname()}: {event.detail}. Mend that, and "
            "start the worker again. Its run goes to another worker."
        )
        return True

    def _room(self) -> int:
        if self._trouble or not self._backend.has_room(self._needs):
            return 0
        training = sum(not run.ended for run in self._runs.values())
        return max(0, self._backend.capacity(self._needs) - training)

    def _due(self) -> bool:
        runs, waited = self._runs.values(), time.monotonic() - self._sent_at
        if self._unanswered:
            return waited > min(_RETRY_SECONDS, self._quiet)
        if any(run.urgent or (run.upload and run.upload.done()) for run in runs):
            return True
        if any(run.unsent for run in runs):
            return waited > min(max(_BUSY_SECONDS, _RESTRAINT * self._latency), self._quiet)
        return waited > (min(_IDLE_SECONDS, self._quiet) if self._room() else self._quiet)

    def _update(self, *, leaving: bool = False) -> tuple[Update, list[LeasedRun]]:
        runs, room = list(self._runs.values()), 0 if leaving else self._room()
        pids = {each.job: each.pid for each in self._backend.workers()}
        update = Update(
            worker=self._mark,
            host=socket.gethostname(),
            pid=os.getpid(),
            slots=max(1, self._backend.capacity(self._needs)),
            runs=[run.update(pids.get(run.job), _UPDATE_BYTES // len(runs)) for run in runs],
            room=room,
            trainer=self._trainer.described() if room else None,
            proven=self._has_reported and not self._stillborn,
            accept_changes=self._accept_changes,
            leaving=leaving,
        )
        return update, runs

    def _exchange(self) -> Orders | None:
        update, runs = self._unanswered = self._unanswered or self._update()
        began = time.monotonic()
        try:
            orders = self._line.exchange(update)
        except UnavailableError as error:
            if not self._outage:
                self._say(f"{error} Training goes on, and is reported when it is back.")
            self._outage = True
            return None
        finally:
            self._sent_at = time.monotonic()
            self._latency = self._sent_at - began
        if self._outage:
            self._say("The service is back.")
        self._unanswered, self._outage, self._others_score = None, False, orders.has_scored
        self._accept_changes &= not update.trainer  # That holds for its code as it was then.
        for run, sent, order in zip(runs, update.runs, orders.runs, strict=True):
            self._follow(run, sent, order)
        if orders.refusal:
            self._trouble = self._trouble or ConflictError(orders.refusal)
        return orders

    def _follow(self, run: LeasedRun, sent: RunUpdate, order: Order) -> None:
        if order.action == "go":
            if sent.events and isinstance(sent.events[-1], Asked):
                self._backend.answer(run.job, order.answer)
        elif not run.ended:
            run.stopping = True
            self._backend.stop(run.job)
        elif order.action != "stop" and (order.action == "drop" or not self._send_files(run)):
            del self._runs[run.job]
            self._say(order.outcome)
            remove(run.folder)

    def _send_files(self, run: LeasedRun) -> bool:
        """Sends them on a thread, so that leases are renewed meanwhile. False means it cannot."""
        if run.upload and run.upload.done():
            error, run.upload = run.upload.exception(), None
            run.failed_uploads += 1
            passing = isinstance(error, UnavailableError) and run.failed_uploads < _MOST_UPLOADS
            if error and not passing:
                self._say(f"The files of run {run.number} could not be sent. {error}")
                return False
        elif not run.upload:
            run.upload = self._uploads.submit(self._line.send_files, run)
        return True

    def _start(self, leased: Leased, folder: Path) -> None:
        if self._trouble:  # The service offers again a run that this worker has given up.
            return
        job = next(self._jobs)
        run = LeasedRun(job, leased.number, leased.work.attempt, folder / f"run-{job}")
        run.checkpoints.mkdir(parents=True)
        # The service chooses the values, and never what is run or where.
        own: dict[str, object] = {"folder": run.checkpoints, "problem": None, "inputs": {}}
        needs = self._needs.model_copy(update={"alone": leased.alone})
        work = leased.work.model_copy(update=own)
        self._backend.start(
            Job(id=job, work=work, runner=self._trainer.runner, needs=needs, log=run.log)
        )
        self._runs[job] = run

    def _leave(self) -> None:
        """Hands its runs back, so that they need not wait for their leases to run out."""
        for job in self._runs:
            self._backend.stop(job)
        with suppress(InputError, OSError):
            if self._unanswered:
                self._line.exchange(self._unanswered[0], _LAST_ANSWER_SECONDS)
            update, runs = self._update(leaving=True)
            orders = self._line.exchange(update, _LAST_ANSWER_SECONDS)
            self._uploads.shutdown()
            for run, order in zip(runs, orders.runs, strict=True):
                if order.action == "send" and not run.upload:
                    self._line.send_files(run)
        self._uploads.shutdown(wait=False, cancel_futures=True)


def needs_for(brief: Brief) -> Needs:
    per_gpu = brief.trials_per_gpu
    return Needs(device=brief.device, trials_per_gpu=per_gpu or 1, presumed=not per_gpu)


def _backend(brief: Brief, trainer: OwnTrainer, slots: int | None) -> LocalBackend:
    found = find_gpus(None)
    gpus = 0 if brief.device == "cpu" else len(found.gpus)
    if brief.device == "cuda" and not gpus:
        raise InputError(
            f"resources.device is 'cuda', but this machine has no GPU to use: {found.why_none}. "
            "Start the worker where there is one."
        )
    count = slots or max(1, gpus * (brief.trials_per_gpu or 1))
    return LocalBackend(count, function=trainer.pickled, presumed_per_gpu=-(-count // max(1, gpus)))


def work_on(
    line: StudyLine,
    brief: Brief,
    trainer: OwnTrainer,
    slots: int | None,
    say: Callable[[str], None],
    *,
    accept_changes: bool,
) -> int | None:
    """Works until the study has ended, or returns the signal that stopped it first."""
    with (
        tempfile.TemporaryDirectory(prefix="hpo-worker-", ignore_cleanup_errors=True) as folder,
        closing(_backend(brief, trainer, slots)) as backend,
        caught_signals() as caught,
    ):
        worker = Worker(line, brief, trainer, backend, say, accept_changes)
        last = worker.work(Path(folder), lambda: caught)
    if last and last.state == "failed":
        raise StudyFailedError(f"The study {line.study!r} has failed. {last.error}")
    say(f"The study {line.study!r} is {last.state}." if last else "Stopped. Its runs go to others.")
    return None if last else caught[0]
