"""Jobs for a back end, and ways to wait for what it says of them."""

import itertools
import time

from hpo.backends.protocol import Ended, Job, Needs, Reported
from tests.support.product import trainer
from trials.common.contract import Training
from trials.rl.work import Assignment
from trials.runners.command.runner import Command

_IDS = itertools.count()


def job_in(folder, work, needs=None, checkpoint=None):
    """Takes a built-in agent's work, or what `command` returns."""
    work, runner = work if isinstance(work, tuple) else (work, None)
    (folder / "checkpoints").mkdir(parents=True, exist_ok=True)
    work = work.model_copy(update={"folder": folder / "checkpoints"})
    return Job(
        id=next(_IDS),
        work=work,
        runner=runner,
        needs=needs or Needs(),
        checkpoint=checkpoint,
        log=folder / "log.txt",
    )


def command(mode="good", pause=0.0, **fields):
    work = Assignment(params={"x": 0.3}, seed=7, training=Training(epochs=3), **fields)
    return work, Command(command=trainer(mode, pause), cwd="/")


def events_until(backend, done, seconds=120):
    events, deadline = [], time.monotonic() + seconds
    while not done(events):
        assert time.monotonic() < deadline, f"waited in vain, after {events}"
        events += backend.poll(0.1)
    return events


def of_kind(kind, events):
    return [event for event in events if isinstance(event, kind)]


def to_first_report(backend, job):
    backend.start(job)
    return events_until(backend, lambda events: of_kind(Reported, events))


def to_the_end(backend, *jobs):
    for job in jobs:
        backend.start(job)
    return events_until(backend, lambda events: len(of_kind(Ended, events)) == max(1, len(jobs)))
