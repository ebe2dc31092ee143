"""Carries out one job inside a worker, whichever back end the worker belongs to."""

import json
import traceback
from collections.abc import Callable, Generator
from contextlib import closing
from typing import cast

import trials
from hpo.backends.exit_status import exit_status_of
from hpo.backends.logs import BoundedLog
from hpo.backends.protocol import Ended, Event, Job, Reported, Started
from trials.contract import Report, Stopped, TrainerError
from trials.tasks.agent_task import AgentTask
from trials.tasks.work import Assignment, FinalTest


def execute(
    job: Job, log: BoundedLog, send: Callable[[Event], None], stopping: Callable[[], bool]
) -> Ended:
    try:
        work, outcome = job.work, None
        work.task.warm_up()
        if isinstance(work, FinalTest):
            send(Started(job=job.id))
            outcome = cast(AgentTask, work.task).test(work, stopping)
        else:
            _train(job, work, log, send, stopping)
    except Stopped:
        return Ended(job=job.id, status="stopped")
    except Exception as error:
        log.line(f"hpo: {error}" if isinstance(error, TrainerError) else traceback.format_exc())
        status, detail = exit_status_of(error)
        return Ended(job=job.id, status=status, detail=detail)
    return Ended(job=job.id, status="finished", outcome=outcome)


def _train(
    job: Job,
    work: Assignment,
    log: BoundedLog,
    send: Callable[[Event], None],
    stopping: Callable[[], bool],
) -> None:
    log.line(
        f"hpo: attempt {work.attempt}, from epoch {work.last_epoch + 1}, seed {work.seed}, "
        f"params {json.dumps(work.params)}"
    )
    send(Started(job=job.id))
    reports = trials.run(work, job.checkpoint, stopping=stopping, output=log.write)
    with closing(cast(Generator[Report, None, None], reports)):
        for report in reports:
            send(Reported(job=job.id, report=report))
            if stopping():
                raise Stopped
