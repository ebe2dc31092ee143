"""Carries out one job inside a worker, whichever back end the worker belongs to."""

import importlib
import json
import traceback
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, cast

import trials
from hpo.backends.exit_status import exit_status_of
from hpo.backends.logs import BoundedLog
from hpo.backends.protocol import Ended, Event, Job, Reported, Started
from trials.contract import Assignment, FinalTest, Report, Stopped, TrainerError


def execute(
    job: Job, log: BoundedLog, send: Callable[[Event], None], stopping: Callable[[], bool]
) -> Ended:
    try:
        outcome = None
        if isinstance(job.work, FinalTest):
            outcome = _examine(job, job.work, send, stopping)
        else:
            _train(job, job.work, log, send, stopping)
    except Stopped:
        return Ended(job=job.id, status="stopped")
    except Exception as error:
        log.line(f"hpo: {error}" if isinstance(error, TrainerError) else traceback.format_exc())
        status, detail = exit_status_of(error)
        return Ended(job=job.id, status=status, detail=detail)
    return Ended(job=job.id, status="finished", outcome=outcome)


def _examine(
    job: Job, work: FinalTest, send: Callable[[Event], None], stopping: Callable[[], bool]
) -> dict[str, Any]:
    from trials.policy.examination import examine

    send(Started(job=job.id))
    return examine(work, stopping)


def _train(
    job: Job,
    work: Assignment,
    log: BoundedLog,
    send: Callable[[Event], None],
    stopping: Callable[[], bool],
) -> None:
    built_in = work.task.kind != "command"
    log.line(
        f"hpo: attempt {work.attempt}, from epoch {work.last_epoch + 1}, seed {work.seed}, "
        f"params {json.dumps(work.params)}"
    )
    if built_in:
        importlib.import_module("trials.training")
    send(Started(job=job.id))
    reports = trials.run(work, job.checkpoint, stopping=stopping, output=log.write)
    with closing(cast(Generator[Report, None, None], reports)):
        for report in reports:
            if built_in:
                log.line(report.epoch.model_dump_json(exclude_none=True))
            send(Reported(job=job.id, report=report))
            if stopping():
                raise Stopped
