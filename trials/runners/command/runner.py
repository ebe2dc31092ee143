"""Registers the task that runs a user's own trainer."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from trials.common.contract import Report
from trials.common.errors import InputError, shown, suggestion
from trials.common.fields import CommandLine, Direction, Text
from trials.common.objectives import Objectives
from trials.common.origin import Origin
from trials.common.space import Space
from trials.common.task import Kind, Output, Snapshot, Stopping, Task, TaskSpec
from trials.market.env.dimensions import DIMENSIONS, TRAITS
from trials.rl.work import Assignment
from trials.runners.command.files import command_files, is_code
from trials.runners.command.placeholders import (
    is_switch,
    names_in,
    near_misses,
    require_data,
    require_plain_words,
)
from trials.runners.epochs import STEP
from trials.runners.runner import Link, send_reports
from trials.runners.source_files import file_digest


class CommandSpec(TaskSpec):
    """Runs the user's own trainer: a command from a local file, or one that the operator names."""

    kind: Literal["command"] = "command"
    command: CommandLine | None = None
    cwd: Text | None = Field(None, description="Where `command` starts, if not beside the file.")
    trainer: Text | None = None
    direction: Direction = "maximize"
    resumes: bool | None = Field(None, description="Whether it goes on from `last_epoch`.")
    score_pattern: Text | None = Field(
        None, max_length=1_000, description="A regular expression, whose group is an epoch's score."
    )

    @field_validator("score_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"That is no regular expression: {error}. Mend it") from None
        return pattern

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.command is None) == (self.trainer is None):
            raise InputError(
                "task needs exactly one of task.command (such as [python, train.py]) and "
                "task.trainer (a name from the operator's file)."
            )
        if self.cwd is not None and self.command is None:
            raise InputError("task.cwd goes with task.command; a trainer has its own. Remove it.")
        return self

    def pin(self, origin: Origin) -> Snapshot:
        return Snapshot(_resolved(self, origin))


class Command(Task):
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

    def changes_since(self, earlier: Task) -> list[str]:
        # A file that is new to the list is either named by one that changed, or is an output.
        changed = (name for name, was in earlier.identity.items() if self.identity.get(name) != was)
        return [f"the file {name}" for name in changed]

    def switches(self, space: Space) -> list[str]:
        return [each.name for each in space.dimensions if is_switch(each)]

    @property
    def how_to_report(self) -> str:
        if self.score_pattern is None:
            return super().how_to_report
        return f"no line matched task.score_pattern, {shown(self.score_pattern, 200)}"

    def check(self, space: Space, objectives: Objectives, *, in_request: bool) -> list[str]:
        if in_request:
            require_plain_words(self.command, space)
        require_data(self.command, space)
        warnings = list(near_misses(self.command, space))
        if self.score_pattern is None:
            return warnings
        pattern = re.compile(self.score_pattern)
        if objectives.first not in pattern.groupindex and pattern.groups == len(pattern.groupindex):
            raise InputError(
                f"task.score_pattern is {shown(self.score_pattern)}, which has no group for the "
                f"score. Put brackets round the number, as in accuracy=([0-9.]+), or name the "
                f"group {objectives.first}."
            )
        if unused := [d.name for d in space.searched() if d.name not in names_in(self.command)]:
            warnings.append(
                f"The command has no {{{unused[0]}}}, so unless the script reads HPO_TRIAL, it "
                f"never gets {shown(unused)}."
            )
        return warnings

    def train(self, work: Assignment, checkpoint: str | None, link: Link) -> None:
        from trials.runners.command.process import run_command

        send_reports(run_command(work, link.stopping, link.output, link.note), link)

    def run(
        self, work: Assignment, checkpoint: str | None, stopping: Stopping, output: Output
    ) -> Iterator[Report]:
        from trials.runners.command.process import run_command

        return run_command(work, stopping, output)

    def repeatable(self, written: dict[str, Any], folder: Path) -> dict[str, Any]:
        return written | {"cwd": str(self.cwd)} if "command" in written else written


def _resolved(task: CommandSpec, origin: Origin) -> Command:
    folder, trainers = origin.folder, origin.permissions.trainers
    if task.command is not None:
        if folder is None:
            raise InputError(
                "task.command cannot be given in a request. Use task.trainer, with a name from "
                "the operator's file."
            )
        field, command, cwd = "task.command", task.command, (folder / (task.cwd or "")).resolve()
        if not cwd.is_dir():
            raise InputError(f"task.cwd is {shown(task.cwd)}, which is no folder. Check the path.")
    elif task.trainer in trainers:
        trainer = trainers[task.trainer]
        field, command, cwd = f"trainers.{task.trainer}.command", trainer.command, trainer.cwd
    else:
        advice = suggestion(str(task.trainer)[:100], trainers) if trainers else "It lists none."
        raise InputError(
            f"task.trainer is {shown(task.trainer)}, which the operator's file (HPO_CONFIG) does "
            f"not list. {advice}"
        )
    program = command[0]
    if not shutil.which(cwd / program if os.sep in program else program):
        if program not in ("python", "python3"):
            raise InputError(
                f"{field} starts {shown(program)}, which is not a program on PATH or in {cwd}. "
                "Write it as [python, train.py], or as [./train.sh] for an executable file."
            )
        program = sys.executable
    return Command(
        command=(program, *command[1:]),
        cwd=cwd,
        said_to_resume=task.resumes,
        score_pattern=task.score_pattern,
        counts_steps=STEP in re.compile(task.score_pattern or "").groupindex,
        identity=command_files(command, cwd),
    )


# A user's trainer that names an agent searches all that the agent would on a market.
kinds = [
    Kind(
        "command",
        CommandSpec,
        Command,
        "market",
        DIMENSIONS,
        TRAITS,
        title="A trainer on this service",
    )
]
