"""Shares a back end's workers among the studies that want them.

It recovers in one way only: whatever goes wrong with a study, its driver is dropped, and the
study is claimed again from what the database holds.
"""

import itertools
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement

from hpo.backends.machine import CLOCK
from hpo.backends.protocol import Backend, Ended, Event, Needs, Reported
from hpo.config.plan import Plan
from hpo.controller import cleanup, storage_faults
from hpo.controller.cleanup import Pending
from hpo.controller.driver import SAMPLER_SECONDS, Driver
from hpo.controller.sharing import Claimant, Shares
from hpo.controller.work import needs_of
from hpo.schemas.documents import WorkerDocument
from hpo.schemas.errors import SearchError, SqlError, UnavailableError
from hpo.schemas.limits import Limits
from hpo.storage import audit, leases, queries, schema, workers
from hpo.storage.database import Database
from hpo.storage.home import Home
from hpo.storage.leases import Lease, LeaseLostError, Offer
from hpo.storage.study import Study
from trials.common import processes
from trials.common.files import remove
from trials.common.processes import end_orphans

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
# A turn starts jobs only so long before it hears the workers again.
_FILLING_SECONDS = 0.25
_REFRESH_SECONDS = 0.5
_RETRY_SECONDS = 1.0
# A study that has had no worker for this long is let go, for a service that may have one free.
_IDLE_SECONDS = 5.0
_JOB_IDS = itertools.count()


def _claimant(study: Study) -> Claimant:
    return Claimant(study.id, study.sweep_id, study.owner, study.plan.spec.priority)


def _offered(offer: Offer) -> Claimant:
    return Claimant(offer.study_id, offer.sweep_id, offer.owner, offer.priority)


class Controller:
    def __init__(
        self,
        database: Database,
        home: Home,
        backend: Backend,
        limits: Limits,
        *only: ColumnElement[bool],
        objects: Mapping[str, Any] | None = None,
        now: Callable[[], float] = CLOCK.now,
    ) -> None:
        """Drives the studies that meet `only`, conditions on `hpo_studies`, or else every study.

        The caller of a study in Python gives `objects`: its `sampler` and `pruner`, if it has any.
        """
        self._database, self._home, self._backend = database, home, backend
        self._only = (leases.FOR_ANYONE, *only) if objects is None else only
        self.limits, self._objects, self._now = limits, objects or {}, now
        self._holder = processes.new_mark()
        self._drivers: dict[int, Driver] = {}
        self._jobs: dict[int, Study] = {}
        """The study of every job that has yet to end, even if the driver was dropped."""
        self._offers: dict[int, Offer] = {}
        self._shares, self._charged_at = Shares(), CLOCK.now()
        self._notes: dict[str, Path] = {}
        """By uid, a note for each study that it has driven, until that is tidied."""
        self._busy: dict[int, float] = {}
        self._needs: dict[int, Needs] = {}
        """The needs of each study's next job, which outlast the study's driver."""
        self._stranded: set[int] = set()
        self._refresh_at, self._hurried = 0.0, True
        self._announcer = workers.Announcer()
        self.outage = False

    def step(self) -> None:
        """Runs one turn of the loop, and waits only briefly."""
        pending = self._backend.poll(0 if self._hurried else _POLL_SECONDS)
        self._hurried = False
        self._charge()
        try:
            # First, since after a stall another controller may have the studies and their files.
            if time.monotonic() >= self._refresh_at:
                self._renew_and_refresh()
            while pending:
                self._dispatch(pending.pop(0))
            for driver in list(self._drivers.values()):
                with self._guarding(driver.lease):
                    driver.watch()
            self._fill()
            for driver in list(self._drivers.values()):
                with self._guarding(driver.lease):
                    driver.end_turn()
        except UnavailableError as error:
            self._wait_out(error)
            for event in pending:
                if isinstance(event, Ended):
                    del self._jobs[event.job]

    def close(self, *, pause: str | None = None) -> None:
        """Stops the workers, and hands every study back for another controller to take over.

        With `pause`, a message for the user, the studies are paused instead.
        """
        self._backend.close()
        for driver in self._drivers.values():
            driver.close()
        with suppress(UnavailableError):  # The leases then simply run out.
            for driver in self._drivers.values():
                with suppress(LeaseLostError):
                    driver.release(pause=pause)
            self._announcer.tell(self._database.writing, self._holder, [], time.monotonic())

    def placement(self, plan: Plan) -> str:
        """Returns a sentence that says where the plan's trials run."""
        return self._backend.describe(needs_of(plan))

    @property
    def draining(self) -> bool:
        return bool(self._jobs)

    def _wait_out(self, error: UnavailableError) -> None:
        if not self.outage:
            _log.warning("%s Training goes on from the last checkpoints when it is back.", error)
        self.outage, self._offers = True, {}
        self._refresh_at = time.monotonic() + _RETRY_SECONDS
        for study_id in list(self._drivers):
            self._drop(study_id)

    def _dispatch(self, event: Event) -> None:
        study = self._jobs.pop(event.job) if isinstance(event, Ended) else self._jobs[event.job]
        driver = self._drivers.get(study.id)
        if driver and event.job in driver.attempts:
            with self._guarding(driver.lease):
                driver.handle(event)
                # A run gives up its worker only at a checkpoint, where no training is lost.
                saved = isinstance(event, Reported) and event.report.checkpoint
                if saved and driver.is_training(event.job) and self._outranked(study, event.job):
                    driver.dismiss(event.job)
        if isinstance(event, Ended) and study.id not in self._drivers:
            self._tidy(study)

    def _tidy(self, study: Study) -> None:
        """Deletes what its workers wrote after the study had ended, once the last has stopped."""
        if study.id in self._with_jobs():
            return
        with self._database.reading() as connection:
            deleted = audit.was_deleted(connection, study)
        if cleanup.tidy(self._database, self._home, study.uid, droppable=deleted):
            self._forget(study)

    def _forget(self, study: Study) -> None:
        if note := self._notes.pop(study.uid, None):
            remove(note)

    def _renew_and_refresh(self) -> None:
        """Renews the leases, and reads which studies have no controller."""
        now, self._refresh_at = CLOCK.now(), time.monotonic() + _REFRESH_SECONDS
        held = leases.renew(self._database, [each.lease for each in self._drivers.values()])
        full = storage_faults.low_disk(self._home, self.limits)
        for study_id, driver in list(self._drivers.items()):
            if driver.attempts:
                self._busy[study_id] = now
            if driver.lease.token not in held:
                self._drop(study_id)
            elif full or now > self._busy[study_id] + _IDLE_SECONDS:
                self._release(study_id, pause=full)
        found = leases.offers(self._database, *self._only)
        self._offers = {offer.study_id: offer for offer in found if self._claimable(offer)}
        self._shares.keep(map(_offered, found))
        self._keep_needs({offer.study_id for offer in found})
        self._announce(time.monotonic())
        self.outage = False

    def _keep_needs(self, offered: set[int]) -> None:
        """Claims a study whose GPUs have just failed, so that it says what it waits for."""
        self._needs = {key: self._needs[key] for key in offered & self._needs.keys()}
        waiting = self._needs.keys() & self._offers.keys()
        stranded = {key for key in waiting if not self._backend.capacity(self._needs[key])}
        for key in (untold := stranded - self._stranded - self._with_jobs()):
            self._claim(self._offers.pop(key))
        self._stranded = (self._stranded & offered) | untold

    def _claimable(self, offer: Offer) -> bool:
        if offer.study_id in self._drivers:
            return False
        holder = offer.holder
        return not holder or offer.expired or holder == self._holder or processes.known_dead(holder)

    def _wanting(self, fits: Callable[[Needs], object]) -> list[Claimant]:
        """Lists the studies that want a worker, and whose needs `fits` accepts.

        A dropped driver's jobs must end first, since a new attempt would share their folders.
        """
        draining = self._with_jobs()
        wanting = [_offered(offer) for key, offer in self._offers.items() if key not in draining]
        wanting += [_claimant(each.study) for each in self._drivers.values() if each.wants_worker]
        return [each for each in wanting if fits(self._needs.get(each.study_id, Needs()))]

    def _with_jobs(self) -> set[int]:
        return {study.id for study in self._jobs.values()}

    def _holding(self) -> list[Claimant]:
        claimants = {key: _claimant(s) for key, s in {s.id: s for s in self._jobs.values()}.items()}
        return [claimants[study.id] for study in self._jobs.values()]

    def _charge(self) -> None:
        before, self._charged_at = self._charged_at, CLOCK.now()
        for driver in self._drivers.values():
            training = sum(attempt.state == "training" for attempt in driver.attempts.values())
            self._shares.charge(_claimant(driver.study), training * (self._charged_at - before))

    def _fill(self) -> None:
        has_room, until = self._backend.has_room, time.monotonic() + _FILLING_SECONDS
        while not self._hurried and has_room(Needs()) and (wanting := self._wanting(has_room)):
            workers = self._backend.capacity(Needs())
            chosen = self._shares.choose(wanting, self._holding(), workers)
            free = 1 if wanting[1:] else workers - len(self._jobs)
            if chosen.study_id not in self._drivers:
                self._claim(self._offers.pop(chosen.study_id))
                continue
            driver, job = self._drivers[chosen.study_id], next(_JOB_IDS)
            with self._guarding(driver.lease):
                # The worker is kept for it, while the other workers' events are handled.
                self._hurried = driver.awaits_sampler(SAMPLER_SECONDS)
                if not self._hurried and driver.start(job, free):
                    self._jobs[job], self._busy[chosen.study_id] = driver.study, CLOCK.now()
                    self._shares.serve(chosen)
            self._hurried |= time.monotonic() > until

    def _outranked(self, study: Study, job: int) -> bool:
        """Counts as rivals only those that this very job keeps from starting."""
        if len(self._drivers) + len(self._offers) == 1:
            return False
        has_room, workers = self._backend.has_room, self._backend.capacity(Needs())
        rivals = self._wanting(lambda needs: has_room(needs, job) and not has_room(needs))
        return self._shares.outranked(_claimant(study), rivals, self._holding(), workers)

    def _claim(self, offer: Offer) -> None:
        if lease := leases.claim(self._database, offer, self._holder):
            with self._guarding(lease):
                if offer.holder not in (None, self._holder):
                    end_orphans()
                if (uid := lease.study.uid) not in self._notes:
                    pending = Pending(self._home, self._database)
                    self._notes[uid] = pending.note(self._home.study(uid).path)
                driver = Driver(
                    lease, self._home, self._backend, self._holder, self._now, self._objects
                )
                self._drivers[offer.study_id], self._busy[offer.study_id] = driver, CLOCK.now()
                if driver.active and (full := storage_faults.low_disk(self._home, self.limits)):
                    self._release(offer.study_id, pause=full)

    def _release(self, study_id: int, *, pause: str | None) -> None:
        with self._guarding(self._drivers[study_id].lease):
            self._drivers[study_id].release(pause=pause)
        self._drop(study_id)

    def _drop(self, study_id: int) -> None:
        self._busy.pop(study_id, None)
        if driver := self._drivers.pop(study_id, None):
            driver.close()
            for job in driver.attempts:
                self._backend.stop(job)

    @contextmanager
    def _guarding(self, lease: Lease) -> Iterator[None]:
        """Catches an error in one study and drops its driver, so that the other studies go on."""
        try:
            yield
        except UnavailableError:
            raise
        except LeaseLostError:
            self._drop(lease.study.id)
        except Exception as error:
            self._drop(lease.study.id)
            self._fail_or_pause(lease, error)
        driver = self._drivers.get(lease.study.id)
        if driver and not driver.active:
            self._drop(lease.study.id)
            if not driver.attempts:  # It has cleared up.
                self._forget(lease.study)
        elif driver:
            self._needs[lease.study.id] = driver.needs

    def _fail_or_pause(self, lease: Lease, error: Exception) -> None:
        with self._database.reading() as connection:
            stored = queries.studies_where(connection, schema.studies.c.id == lease.study.id)
        for study in stored:
            why = str(error) if isinstance(error, storage_faults.HomeError) else None
            why = why or storage_faults.disk_fault(self._home, error)
            why = why or storage_faults.damaged_inputs(self._home, study)
            with suppress(LeaseLostError), Lease(self._database, study, lease.token).changing():
                if why:
                    study.state, study.message = "paused", why
                elif isinstance(error, SearchError):
                    study.fail(str(error))
                else:
                    _log.error("The controller failed on study %s", study.name, exc_info=error)
                    said = str(error) if isinstance(error, SqlError) else repr(error)
                    study.fail(f"The controller failed: {said}"[:1_000])

    def _announce(self, now: float) -> None:
        attempts = {
            job: (driver.study, attempt.run)
            for driver in self._drivers.values()
            for job, attempt in driver.attempts.items()
        }
        listed = []
        for host, pid, job in self._backend.workers():
            worker = WorkerDocument(host=host, controller_pid=os.getpid(), pid=pid, state="idle")
            if job in attempts:
                study, run = attempts[job]
                worker = worker.training(study.name, run, run.device)
            listed.append(worker)
        self._announcer.tell(self._database.writing, self._holder, listed, now)
