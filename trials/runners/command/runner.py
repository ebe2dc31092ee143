"""Starts a trainer command and turns its output into reports."""

import json
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from trials.common import processes
from trials.common.choices import unpacked_params
from trials.common.contract import Report, Stopped, TrainerError
from trials.common.errors import InputError, shown
from trials.common.files import write_atomically
from trials.common.gpus import VISIBLE
from trials.common.objectives import Objectives
from trials.common.space import Space
from trials.rl.work import Assignment
from trials.runners.command.ambiguity import AmbiguousError
from trials.runners.command.files import is_code
from trials.runners.command.lines import PatternReports, Reports
from trials.runners.command.placeholders import (
    OF_THE_TRIAL,
    filled,
    is_switch,
    names_in,
    near_misses,
    require_data,
    require_plain_words,
)
from trials.runners.epochs import Numbering, Spans
from trials.runners.runner import Link, Note, Runner
from trials.runners.source_files import file_digest

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 1.0
_TAIL_BYTES = 4_000
NOT_STARTED = "the trainer could not be started"


class Command(Runner):
    kind: str = "command"
    command: tuple[str, ...]
    cwd: Path
    said_to_resume: bool | None = None
    score_pattern: str | None = None

    @property
    def resumes(self) -> bool | None:
        # A script that knows nothing of us may save files, but it is not told where to go on.
        return self.said_to_resume if self.score_pattern is None else bool(self.said_to_resume)

    @property
    def secrets(self) -> tuple[str, ...]:
        return self.command

    @property
    def sets_own_epochs(self) -> bool:
        told = self.counts_steps or "epochs" in names_in(self.command)
        return self.score_pattern is not None and not told

    def as_it_is_now(self) -> Self:
        now = {name: file_digest(self.cwd / name) for name in self.identity}
        return self if now == self.identity else self.model_copy(update={"identity": now})

    def without_outputs(self) -> Self:
        now = self.as_it_is_now().identity
        kept = {
            name: was for name, was in self.identity.items() if is_code(name) or now[name] == was
        }
        return self if kept == self.identity else self.model_copy(update={"identity": kept})

    def changes_since(self, earlier: Runner) -> list[str]:
        # A file that is new to the list is either named by one that changed, or is an output.
        changed = (name for name, was in earlier.identity.items() if self.identity.get(name) != was)
        return [f"the file {name}" for name in changed]

    def switches(self, space: Space) -> list[str]:
        return [each.name for each in space.dimensions if is_switch(each)]

    @property
    def how_to_report(self) -> str:
        return unmatched(self.score_pattern) or super().how_to_report

    def check(self, space: Space, objectives: Objectives, *, in_request: bool) -> list[str]:
        if in_request:
            require_plain_words(self.command, space)
        require_data(self.command, space)
        warnings = list(near_misses(self.command, space))
        if self.score_pattern is None:
            return warnings
        require_score_group(self.score_pattern, objectives)
        if unused := [d.name for d in space.searched() if d.name not in names_in(self.command)]:
            warnings.append(
                f"The command has no {{{unused[0]}}}, so unless the script reads HPO_TRIAL, it "
                f"never gets {shown(unused)}."
            )
        return warnings

    def train(self, work: Assignment, checkpoint: str | None, link: Link) -> None:
        link.send(_run(self, work, link))

    def repeatable(self, written: dict[str, Any], folder: Path) -> dict[str, Any]:
        return written | {"cwd": str(self.cwd)} if "command" in written else written


def unmatched(pattern: str | None) -> str | None:
    return pattern and f"no line matched task.score_pattern, {shown(pattern, 200)}"


def require_score_group(pattern: str, objectives: Objectives) -> None:
    found = re.compile(pattern)
    if objectives.first not in found.groupindex and found.groups == len(found.groupindex):
        raise InputError(
            f"task.score_pattern is {shown(pattern)}, which has no group for the score. Put "
            "brackets round the number, as in accuracy=([0-9.]+), or name the group "
            f"{objectives.first}."
        )


def _run(runner: Command, work: Assignment, link: Link) -> Iterator[Report]:
    numbering = Numbering(link.note, from_zero=work.counts_from_zero)
    reports = Reports(work.objectives, numbering, link.note)
    if runner.score_pattern is not None:
        reports = PatternReports(
            work.objectives,
            numbering,
            link.note,
            pattern=runner.score_pattern,
            start=work.last_epoch if runner.resumes else 0,
            by_step=runner.counts_steps,
        )
    spans = Spans(work, by_step=runner.counts_steps)
    processes.adopt_orphans()
    spared, trainer = processes.descendants(), _start(runner, work)
    try:
        yield from _follow(trainer, reports, spans, link.stopping, link.output)
    except AmbiguousError as error:
        link.note(Note(refusal=str(error), stops_study=True))
        raise TrainerError(str(error)) from None
    finally:
        _end(trainer, spared)


def _start(runner: Command, assignment: Assignment) -> "subprocess.Popen[bytes]":
    folder = assignment.folder
    assert folder is not None
    brief = folder.with_name(f"trial{folder.suffix}.json")  # Each folder has its own.
    told = {"number", "source", "params", "seed", "attempt", "last_epoch", "score"}
    fields = assignment.model_dump(include=told)
    fields |= {"epochs": assignment.training.epochs, "checkpoint_dir": str(folder)}
    fields["params"] = unpacked_params(assignment.params)
    values = {name: fields[name] for name in OF_THE_TRIAL} | assignment.inactive | assignment.params
    command = filled(runner.command, values, assignment.omitted)
    write_atomically(brief, json.dumps(fields, indent=1).encode())
    environment = processes.without_secrets() | {"HPO_TRIAL": str(brief), "PYTHONUNBUFFERED": "1"}
    if assignment.device == "cpu":
        environment[VISIBLE] = ""
    try:
        return subprocess.Popen(
            command,
            cwd=runner.cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0,
            preexec_fn=processes.dies_with_parent(),
        )
    except (OSError, ValueError) as error:
        raise TrainerError(f"{NOT_STARTED}: {error}") from None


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
