"""Carries out one job inside a worker, whichever back end the worker belongs to."""

import json
import re
import shutil
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpo.backends.logs import BoundedLog
from hpo.backends.machine import CLOCK
from hpo.backends.protocol import Ended, Event, ExitStatus, Job, Noted, Reported, Started
from trials.common.choices import unpacked_params
from trials.common.collector import loading
from trials.common.contract import Report, Stopped, TrainerError
from trials.common.errors import printable
from trials.common.files import temporary_in
from trials.common.task import NO_SNAPSHOT
from trials.rl.work import Assignment, FinalTest
from trials.runners.runner import (
    MOST_WARNINGS,
    Link,
    Note,
    Question,
    Runner,
    runner_of,
    warning_subject,
)

_ALLOCATION_ERROR = re.compile(
    r"MemoryError|out of memory|can'?t allocate memory|cannot allocate (?:memory|vector)"
    r"|bad_alloc|memory allocation of \d+ bytes failed|RESOURCE_?EXHAUSTED|ALLOC_FAILED",
    re.IGNORECASE,
)
_DISK_ERROR = re.compile(
    r"No space left on device|Disk quota exceeded|Input/output error|Read-only file system"
    r"|Stale file handle"
)
_GPU_ERROR = re.compile(
    r"uncorrectable (?:ECC|NVLink)|busy or unavailable|no CUDA-capable device|No CUDA GPUs"
    r"|fallen off the bus|driver version is insufficient|NVIDIA driver on your system is too old"
    r"|no kernel image is available|Found no NVIDIA driver|not compiled with CUDA"
    r"|CUDA (?:driver initialization failed|unknown error)|unsupported (?:toolchain|display driver)"
    r"|CUDA error: (?:unknown error|initialization error|system not yet|the launch timed out)"
    r"|forward compatibility was attempted|CU(?:BLAS|DNN)_STATUS_(?:NOT_INITIALIZED|ARCH_MISMATCH)"
    r"|MPS (?:client|server)|Driver/library version mismatch"
)
GPU_FAILED = "the GPU failed"
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
# A shell that wraps the trainer reports its death by a signal as 128 plus the signal's number.
_KILLED = {status for number in _FROM_OUTSIDE for status in (-number, 128 + number)}
_LAST_LINES = 12


def exit_status_of(error: BaseException) -> tuple[ExitStatus, str]:
    if isinstance(error, TrainerError):
        detail, lines = str(error), error.tail.strip().splitlines()[-_LAST_LINES:]
    else:
        detail = f"{type(error).__name__}: {error}".removesuffix(": ")
        lines = [detail]
        # Our note says where the user's code raised, so it must outlast the cut below.
        detail = detail[:400] + "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    for line in reversed(lines):
        if _ALLOCATION_ERROR.search(line):
            return "out_of_memory", f"an allocation failed: {printable(line)[-300:]}"
        if _DISK_ERROR.search(line):
            return "lost", f"the disk failed: {printable(line)[-300:]}"
        if _GPU_ERROR.search(line):
            return "lost", f"{GPU_FAILED}: {printable(line)[:300]}"
    killed = isinstance(error, TrainerError) and error.status in _KILLED
    return "lost" if killed else "crashed", printable(detail)[:600]


def execute(
    job: Job,
    log: BoundedLog,
    send: Callable[[Event], None],
    stopping: Callable[[], bool],
    ask: Callable[[Question], Any],
) -> Ended:
    try:
        work, outcome, runner = (
            job.work,
            None,
            runner_of(job.runner or job.work.problem or NO_SNAPSHOT),
        )
        with loading():
            work.warm_up()
            runner.warm_up()
        if isinstance(work, FinalTest):
            send(Started(job=job.id))
            outcome = work.run(stopping)
        else:
            _train(job, runner, work, log, send, stopping, ask)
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
    runner: Runner,
    work: Assignment,
    log: BoundedLog,
    send: Callable[[Event], None],
    stopping: Callable[[], bool],
    ask: Callable[[Question], Any],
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

    runner.train(work, job.checkpoint, Link(report, note, ask, stopping, log.write))
