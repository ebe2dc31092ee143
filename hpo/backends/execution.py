"""Carries out one job inside a worker, whichever back end the worker belongs to."""

import json
import shutil
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

from hpo.backends.clock import CLOCK
from hpo.backends.exit_status import exit_status_of
from hpo.backends.logs import BoundedLog
from hpo.backends.protocol import Ended, Event, Job, Noted, Reported, Started
from trials.choices import unpacked_params
from trials.collector import loading
from trials.contract import Report, Stopped, TrainerError
from trials.files import temporary_in
from trials.tasks.agent_task import AgentTask
from trials.tasks.link import MOST_WARNINGS, Link, Note, warning_subject
from trials.tasks.work import Assignment, FinalTest


def execute(
    job: Job,
    log: BoundedLog,
    send: Callable[[Event], None],
    stopping: Callable[[], bool],
    ask: Callable[[], bool],
) -> Ended:
    try:
        work, outcome = job.work, None
        with loading():
            work.warm_up()
        if isinstance(work, FinalTest):
            send(Started(job=job.id))
            outcome = cast(AgentTask, work.task).test(work, stopping)
        else:
            _train(job, work, log, send, stopping, ask)
    except Stopped:
        return Ended(job=job.id, status="stopped")
    except Exception as error:
        log.line(f"hpo: {error}" if isinstance(error, TrainerError) else traceback.format_exc())
        status, detail = exit_status_of(error)
        return Ended(job=job.id, status=status, detail=detail)
    return Ended(job=job.id, status="finished", outcome=outcome)


def _inherit(earlier: Path, folder: Path) -> None:
    """Fills an empty folder with a copy of one in which an earlier trainer may still be writing."""
    if any(folder.iterdir()):
        return
    copy = temporary_in(folder.parent)
    copy.mkdir()
    with suppress(shutil.Error, FileNotFoundError):  # Its files may come and go meanwhile.
        shutil.copytree(earlier, copy, symlinks=True, dirs_exist_ok=True)
    copy.replace(folder)


def _train(
    job: Job,
    work: Assignment,
    log: BoundedLog,
    send: Callable[[Event], None],
    stopping: Callable[[], bool],
    ask: Callable[[], bool],
) -> None:
    log.line(
        f"hpo: attempt {work.attempt}, from epoch {work.last_epoch + 1}, seed {work.seed}, "
        f"params {json.dumps(unpacked_params(work.params))}"
    )
    if job.inherits and work.folder:
        _inherit(work.folder.with_name(job.inherits), work.folder)
    send(Started(job=job.id))
    warned, stalled = set[str](), CLOCK.stalled()

    def note(sent: Note) -> None:
        if sent.warning:  # A trainer may make one mistake a million times.
            if (subject := warning_subject(sent.warning)) in warned or len(warned) > MOST_WARNINGS:
                return
            warned.add(subject)
            log.line(f"hpo: {sent.warning}")
        send(Noted(job=job.id, note=sent))

    def report(sent: Report) -> None:
        nonlocal stalled
        before, stalled = stalled, CLOCK.stalled()
        seconds = max(0.0, sent.seconds - (stalled - before))
        send(Reported(job=job.id, report=sent.model_copy(update={"seconds": seconds})))

    work.task.train(work, job.checkpoint, Link(report, note, ask, stopping, log.write))
