"""Leases a study's runs out to workers beyond the service, and takes the study through its stages.

It acts only within requests, while the study's row is locked. Leases are stored with their runs,
so training goes on while the service restarts, and any service can answer the next request.
"""

from hpo.controller.budget import Budget, Pace
from hpo.controller.stages import Stages
from hpo.schemas.access import Actor
from hpo.schemas.run import Key, Run, key_of, number_of
from hpo.storage import audit
from hpo.storage.change import Change
from hpo.storage.home import StudyFolder
from hpo.storage.stores import Locked
from hpo.storage.workers import Announcer

TOO_LARGE = "files too large"
"""The subject of the warning that a run's files were left with its worker."""
# A service looks at a study with leases every second, so after a longer gap none was answering.
_STALL_SECONDS = 5
_PRESENT_SECONDS = 15


class OutsideDriver:
    """If any method raises, its state may be ahead of the database, so discard it."""

    def __init__(self, change: Change, folder: StudyFolder) -> None:
        self.store, self.study, self.folder = Locked(change), change.study, folder
        self.stages, self.now = Stages(self.store, folder, {}), 0.0
        self.alone: set[Key] = set()
        """The runs that ran out of memory while they shared a GPU."""
        self.announced = Announcer()
        self._present: dict[str, tuple[int, float]] = {}
        """For each `hpo worker`, how many runs it takes at a time, and when it was last heard."""
        self._most_held = len(self.held())
        self._budget = Budget(self.study, self.stages.search.history, self._workers, lambda: 0)

    @property
    def change(self) -> Change:
        return self.store.change

    @property
    def lease_seconds(self) -> float:
        return self.study.plan.spec.budget.epoch_time

    @property
    def pace(self) -> Pace:
        return self._budget.pace

    def held(self) -> list[Run]:
        return [run for run in self.stages.unfinished() if run.attempts.lease_expires is not None]

    def find(self, number: int) -> Run:
        return self.stages.find(key_of(number))

    def begin(self, change: Change) -> None:
        """Starts on a request: counts the time since the last, and ends the leases that ran out."""
        self.store.go_on_in(change)
        progress, held = self.study.progress, self.held()
        self.now = max(change.now, progress.clock or 0)  # It may have waited for the row's lock.
        before, progress.clock = progress.clock or self.now, self.now
        if (gap := self.now - before) < _STALL_SECONDS:
            self.study.seconds += gap * progress.attended
        else:
            self._lengthen_leases(held, before, gap)
        progress.awaited = {n: ends for n, ends in progress.awaited.items() if ends >= self.now}
        for run in held:
            if not run.ended and (run.attempts.lease_expires or 0) < self.now:
                self.release(run)
                self.stages.of(run).on_exit(run, "lost", "its worker went silent")

    def _lengthen_leases(self, held: list[Run], since: float, seconds: float) -> None:
        progress = self.study.progress
        progress.awaited = {number: ends + seconds for number, ends in progress.awaited.items()}
        for run in held:
            if (ends := run.attempts.lease_expires) and ends > since:
                run.attempts.lease_expires = ends + seconds
                self.change.save_row(run)

    def note_worker(self, mark: str, slots: int) -> None:
        new, self._present[mark] = mark not in self._present, (slots, self.now)
        if new:
            self._budget.set_pace()

    def _workers(self) -> int:
        since = self.now - _PRESENT_SECONDS
        self._present = {mark: seen for mark, seen in self._present.items() if seen[1] > since}
        # A driver that is new has yet to hear from most of those that hold runs.
        known = sum(slots for slots, _ in self._present.values()) or self._most_held
        return max(1, known, len(self.held()))

    def lease(self, token: str, mark: str | None = None, *, proven: bool = True) -> Run | None:
        """Begins an attempt at the next run, if there is one now. `mark` names an `hpo worker`.

        A run that died at its start waits for a `proven` worker, as long as there is other work.
        Otherwise a broken configuration and a broken machine could not be told apart.
        """
        self.settle()
        if self.study.state != "running":
            return None
        waiting, stage = self._waiting(), self.stages.current
        sound = [run for run in waiting if proven or run.epochs or not run.attempts.count]
        stored = self.stages.first_of(sound if sound or self._wants_worker() else waiting)
        run = stored or (self._wants_worker() and stage.next_run(self._budget, ()))
        if not run:
            return None
        attempts = run.attempts
        attempts.begin()
        attempts.worker, attempts.controller, attempts.heard = token, mark, 0
        attempts.saved_bytes = int(bool(mark))  # Its files count as lost until they have come.
        if mark and run.epochs:  # An earlier attempt's files stayed with its worker.
            attempts.replayed = 0
        attempts.lease_expires = self.now + self.lease_seconds
        (self.change.save_run if stored else self.change.add_run)(run)
        if self.study.plan.runner.keeps_files:
            self.folder.checkpoints(run).mkdir(parents=True, exist_ok=True)
        self._most_held = max(self._most_held, len(self.held()))
        return run

    def record(self, actor: Actor, action: str) -> None:
        self.change.also(lambda to: audit.record(to, actor, action, "study", self.study.name))

    def renew(self, run: Run) -> None:
        run.attempts.lease_expires = self.now + self.lease_seconds
        self.change.save_row(run)

    def release(self, run: Run) -> None:
        run.attempts.lease_expires = None
        self.change.save_row(run)

    def hand_back(self, run: Run) -> None:
        """Frees a run for the next worker. The attempt does not count against it."""
        run.attempts.stalls = max(0, run.attempts.stalls - 1)
        self.release(run)

    def close_attempt(self, run: Run) -> None:
        """Takes note that a run's trainer has ended, or is to be stopped."""
        self.release(run)
        if run.serves == "search":
            self._budget.set_pace()

    def await_files(self, run: Run) -> None:
        """Holds the study back for a run's files, if it may need them."""
        leads = not run.ended or run.key in self.study.kept_runs
        needed = leads if run.role == "search" else run.role in ("finalist", "repair")
        if needed and run.usable and not run.trains:
            self.study.progress.awaited[number_of(run.key)] = self.now + self.lease_seconds

    def take_files(self, run: Run, size: int) -> None:
        """Takes note that the awaited files of a run are in its folder."""
        del self.study.progress.awaited[number_of(run.key)]
        run.attempts.saved_bytes = size
        self.change.save_row(run)
        if run.repairs and run.whole:  # Now, since a driver that is built later will not load it.
            self.stages.repairs.put_in_place(run, self.stages.find(run.repairs))

    def _waiting(self) -> list[Run]:
        unfinished = self.stages.unfinished()
        return [run for run in unfinished if run.trains and run.attempts.lease_expires is None]

    def _wants_worker(self) -> bool:
        return self.stages.current.wants_worker(self._budget, ())

    def settle(self) -> None:
        """Ends the waiting runs that are out of time, and moves on when a stage is done."""
        study, progress = self.study, self.study.progress
        for run in self._waiting() if study.state == "running" else ():
            if not run.ended and (stop := self.stages.of(run).out_of_time(run, self.pace)):
                self.stages.of(run).apply(run, stop)
        busy = bool(progress.awaited or self.held())
        if study.state == "running" and not (busy or self._waiting() or self._wants_worker()):
            self.stages.advance(self._budget)
        # An `hpo worker` may wait in a cluster's queue for hours, which is no use of the budget.
        deserted = not study.plan.runner.keeps_files and bool(self._waiting())
        progress.attended = study.state == "running" and (busy or deserted)
        if study.state == "running":
            waits = study.plan.runner.keeps_files and not busy
            study.message = "Waiting for a worker." if waits else self.stages.current.message
