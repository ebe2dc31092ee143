"""Runs the real controller and its database against a trainer that is only a function.

The back end has one worker, and a clock on which each epoch takes one second.
"""

import itertools
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import event

from hpo.backends.protocol import Ended, Event, Job, Needs, Reported, Started, WorkerState
from hpo.config.plan import Plan
from hpo.controller.controller import Controller
from hpo.schemas.documents import Result
from hpo.schemas.run import Role, Run, Stop
from hpo.service import lifecycle
from hpo.service.context import Context
from hpo.service.planning import Draft, Planner, check_spec
from hpo.storage import queries, schema
from hpo.storage.study import Study
from trials.common.contract import Epoch, Params, Report
from trials.rl.work import Assignment

Trainer = Callable[[Assignment], Iterable[Epoch | Stop]]
"""Yields a run's epochs from the first. A `Stop` is the death of its process."""

_SCRATCH = tempfile.TemporaryDirectory()
_NAMES = (f"simulated-{number}" for number in itertools.count())


@cache
def _context(process: int) -> Context:
    context = Context(Path(_SCRATCH.name, str(process)))
    engine = context.database.engine
    event.listen(engine, "connect", lambda link, _: link.execute("PRAGMA synchronous = OFF"))
    engine.dispose()
    return context


def _draft(keys: Mapping[str, Any], objects: Mapping[str, Any], *, resumes: bool) -> Draft:
    """By default a trial counts its best epoch, as a built-in agent's does."""
    task = {"kind": "command", "command": [sys.executable], "resumes": resumes}
    task = own if "env" in (own := keys.get("task", {})) else task | own
    written = {"name": next(_NAMES), "score": "best", **keys, "task": task}
    planner = Planner(context := _context(os.getpid()), Path(_SCRATCH.name), objects=objects)
    return planner.snapshot(check_spec(written, context))


def simulated_plan(**keys: Any) -> Plan:
    return _draft(keys, {}, resumes=False).plan


class SimulatedBackend:
    def __init__(self, trainer: Trainer, seconds: Callable[[Assignment], float]) -> None:
        self.clock, self.epochs = 0.0, 0
        self._trainer, self._seconds = trainer, seconds
        self._events: Iterator[list[Event]] | None = None

    def start(self, job: Job) -> None:
        self._events = self._attempt(job.id, job.work, resumes=not job.runner or job.runner.resumes)

    def _attempt(self, job: int, work: Assignment, *, resumes: bool) -> Iterator[list[Event]]:
        yield [Started(job=job)]
        for step in itertools.islice(self._trainer(work), work.last_epoch * resumes, None):
            self.clock, self.epochs = self.clock + self._seconds(work), self.epochs + 1
            if isinstance(step, Stop):
                yield [Ended(job=job, status=step.reason, detail=step.evidence or "")]
            yield [Reported(job=job, report=Report(epoch=step, seconds=self._seconds(work)))]
        yield [Ended(job=job, status="finished")]

    def poll(self, timeout: float) -> list[Event]:
        events = next(self._events) if self._events else []
        if events and isinstance(events[0], Ended):
            self._events = None
        return events

    def stop(self, job: int) -> None:
        self._events = iter([[Ended(job=job, status="stopped")]])

    def has_room(self, needs: Needs, without: int | None = None) -> bool:
        return self._events is None

    def capacity(self, needs: Needs) -> int:
        return 1

    def describe(self, needs: Needs) -> str:
        return "Trials are simulated."

    def workers(self) -> list[WorkerState]:
        return []

    def close(self) -> None:
        self._events = None


class Simulation:
    def __init__(
        self,
        trainer: Trainer,
        *,
        resumes: bool = False,
        seconds: Callable[[Assignment], float] = lambda work: 1.0,
        objects: Callable[[], Mapping[str, Any]] = dict,
        **keys: Any,
    ) -> None:
        """Takes the `keys` of a study file. `objects` makes a sampler and a pruner, if need be."""
        self._context, self._objects = _context(os.getpid()), objects
        self._backend = SimulatedBackend(trainer, seconds)
        draft = _draft(keys, objects(), resumes=resumes)
        self.name = lifecycle.submit(self._context, draft, may_extend=False)[0].name

    def run(self, until: Callable[[], bool] = bool) -> "Simulation":
        """Drives the study with a new controller, to its end or `until` something holds."""
        context, backend, only = self._context, self._backend, schema.studies.c.name == self.name
        own = {"objects": self._objects(), "now": lambda: backend.clock}
        controller = Controller(
            context.database, context.home, backend, context.limits, only, **own
        )
        while not until() and (controller.draining or self.active):
            controller.step()
        controller.close()
        return self

    @property
    def study(self) -> Study:
        with self._context.database.reading() as connection:
            return queries.study(connection, self.name)

    @property
    def active(self) -> bool:
        return self.study.state in ("queued", "running")

    @property
    def result(self) -> Result:
        return self.study.result

    @property
    def epochs(self) -> int:
        return self._backend.epochs

    @property
    def trials(self) -> list[Run]:
        return self.runs("search")

    def runs(self, role: Role) -> list[Run]:
        with self._context.database.reading() as connection:
            return list(queries.every_run(connection, self.study, role))


def winner(
    trainer: Trainer,
    space: dict[str, Any],
    budget: dict[str, int],
    *,
    epochs: int,
    trainings: int,
    seed: int,
) -> Params:
    """Returns what `auto` picks, which may take only the epochs of so many whole `trainings`."""
    simulation = Simulation(
        trainer,
        resumes=True,
        agent="none",
        space=space,
        budget=budget,
        score="last",
        training={"epochs": epochs},
        search={"seed": seed},
    ).run()
    over = math.ceil(simulation.epochs / epochs) - trainings
    if over > 0 and "trials" in budget:
        # A count of trials leaves the reruns out, and finalists that tie on a plateau get more.
        fewer = {"trials": budget["trials"] - over}
        return winner(trainer, space, fewer, epochs=epochs, trainings=trainings, seed=seed)
    assert over <= 0
    return simulation.result.params
