"""Starts a trainer command and turns its output into reports."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from trials.common import processes
from trials.common.choices import unpacked_params
from trials.common.contract import Report, Stopped, TrainerError
from trials.common.files import write_atomically
from trials.common.gpus import VISIBLE
from trials.rl.work import Assignment
from trials.runners.command.ambiguity import AmbiguousError
from trials.runners.command.lines import PatternReports, Reports
from trials.runners.command.placeholders import OF_THE_TRIAL, filled
from trials.runners.command.runner import Command
from trials.runners.epochs import Numbering, Spans
from trials.runners.runner import Note

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 1.0
_TAIL_BYTES = 4_000


def run_command(
    assignment: Assignment,
    stopping: Callable[[], bool],
    output: Callable[[bytes], object] | None,
    note: Callable[[Note], None] | None = None,
) -> Iterator[Report]:
    reports = _reader(assignment, note or _warn_on_stderr)
    spans = Spans(assignment, by_step=assignment.task.counts_steps)
    with ExitStack() as cleanup:
        folder = assignment.folder
        if folder is None:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "checkpoints"
            folder.mkdir()
        processes.adopt_orphans()
        spared = processes.descendants()
        trainer = _start(assignment, folder)
        cleanup.callback(_end, trainer, spared)
        try:
            yield from _follow(trainer, reports, spans, stopping, output or _to_stderr)
        except AmbiguousError as error:
            if note:
                note(Note(refusal=str(error), stops_study=True))
            raise TrainerError(str(error)) from None


def _reader(work: Assignment, note: Callable[[Note], None]) -> Reports:
    task = work.task
    assert isinstance(task, Command)
    numbering = Numbering(note, from_zero=work.counts_from_zero)
    if task.score_pattern is None:
        return Reports(work.objectives, numbering, note)
    start = work.last_epoch if task.resumes else 0
    return PatternReports(
        work.objectives,
        numbering,
        note,
        pattern=task.score_pattern,
        start=start,
        by_step=task.counts_steps,
    )


def _warn_on_stderr(note: Note) -> None:
    if note.warning:
        print(f"Warning: {note.warning}", file=sys.stderr)


def _to_stderr(chunk: bytes) -> None:
    sys.stderr.write(chunk.decode(errors="replace"))


def _start(assignment: Assignment, folder: Path) -> "subprocess.Popen[bytes]":
    assert isinstance(assignment.task, Command)
    brief = folder.with_name(f"trial{folder.suffix}.json")  # Each folder has its own.
    told = {"number", "source", "params", "seed", "attempt", "last_epoch", "score"}
    fields = assignment.model_dump(include=told)
    fields |= {"epochs": assignment.training.epochs, "checkpoint_dir": str(folder)}
    fields["params"] = unpacked_params(assignment.params)
    values = {name: fields[name] for name in OF_THE_TRIAL} | assignment.inactive | assignment.params
    command = filled(assignment.task.command, values, assignment.omitted)
    write_atomically(brief, json.dumps(fields, indent=1).encode())
    environment = processes.without_secrets() | {"HPO_TRIAL": str(brief), "PYTHONUNBUFFERED": "1"}
    if assignment.device == "cpu":
        environment[VISIBLE] = ""
    try:
        return subprocess.Popen(
            command,
            cwd=assignment.task.cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0,
            preexec_fn=processes.dies_with_parent(),
        )
    except (OSError, ValueError) as error:
        raise TrainerError(f"the trainer could not be started: {error}") from None


def _chunks(
    trainer: "subprocess.Popen[bytes]", stopping: Callable[[], bool]
) -> Iterator[tuple[int, bytes]]:
    """Yields (stream, chunk) until the trainer has exited. An empty chunk ends each stream."""
    assert trainer.stdout and trainer.stderr
    streams = [trainer.stdout.fileno(), trainer.stderr.fileno()]
    deadline = float("inf")
    while streams and time.monotonic() < deadline:
        if stopping():
            raise Stopped
        # A grandchild may hold the pipes open for ever, so their end cannot be waited for.
        exited = trainer.poll() is not None
        if exited:
            deadline = min(deadline, time.monotonic() + 5 * _GRACE_SECONDS)
        ready, _, _ = select.select(streams, [], [], 0 if exited else _POLL_SECONDS)
        if exited and not ready:
            break
        for stream in ready:
            chunk = os.read(stream, 1 << 20)
            if not chunk:
                streams.remove(stream)
            yield stream, chunk
    yield from ((stream, b"") for stream in streams)
    while trainer.poll() is None:
        if stopping():
            raise Stopped
        with suppress(subprocess.TimeoutExpired):
            trainer.wait(_POLL_SECONDS)


def _follow(
    trainer: "subprocess.Popen[bytes]",
    reports: Reports,
    spans: Spans,
    stopping: Callable[[], bool],
    output: Callable[[bytes], object],
) -> Iterator[Report]:
    # The streams are read apart, so that a log line cannot land in the middle of a report.
    tail = b""
    for stream, chunk in _chunks(trainer, stopping):
        output(chunk)
        tail = (tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        for epoch in reports.feed(stream, chunk):
            yield from spans.add(epoch)
    for epoch in reports.finish():
        yield from spans.add(epoch)
    if trainer.returncode:
        raise TrainerError.of_exit("the trainer", trainer.returncode, tail.decode(errors="replace"))
    yield from spans.finish()


def _end(trainer: "subprocess.Popen[bytes]", spared: frozenset[int]) -> None:
    if trainer.poll() is None:
        processes.signal_group(trainer.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            trainer.wait(_GRACE_SECONDS)
    processes.signal_group(trainer.pid, signal.SIGKILL)
    with trainer:  # Closes the pipes and reaps it.
        pass
    if processes.may_have_children():
        processes.end_descendants(spared)
