"""Describes the `task` of a trainer command, and finds its program."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from trials.common.errors import InputError, shown, suggestion
from trials.common.fields import CommandLine, Direction, Text
from trials.common.origin import Origin
from trials.common.task import Kind, Snapshot, TaskSpec
from trials.runners.command.files import command_files
from trials.runners.command.runner import Command
from trials.runners.epochs import STEP


def _compiling(pattern: str | None) -> str | None:
    try:
        re.compile(pattern or "")
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"That is no regular expression: {error}. Mend it") from None
    return pattern


ScorePattern = Annotated[
    Text | None,
    Field(max_length=1_000, description="A regular expression, whose group is an epoch's score."),
    AfterValidator(_compiling),
]


def counts_steps(pattern: str | None) -> bool:
    return STEP in re.compile(pattern or "").groupindex


class CommandSpec(TaskSpec):
    """Runs the user's own trainer: a command from a local file, or one that the operator names."""

    kind: Literal["command"] = "command"
    command: CommandLine | None = Field(
        None, description="The command's words. Only a local file may give them."
    )
    cwd: Text | None = Field(None, description="Where `command` starts, if not beside the file.")
    trainer: Text | None = Field(
        None, description="In place of `command`, a name from the operator's file."
    )
    direction: Direction = Field("maximize", description="Which way the score is better.")
    resumes: bool | None = Field(None, description="Whether it goes on from `last_epoch`.")
    score_pattern: ScorePattern = None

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


def take_snapshot(task: CommandSpec, origin: Origin) -> Snapshot:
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
    return Snapshot(found_command(field, command, cwd, task.score_pattern, task.resumes))


def found_command(
    field: str, command: Sequence[str], cwd: Path, pattern: str | None, resumes: bool | None
) -> Command:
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
        said_to_resume=resumes,
        score_pattern=pattern,
        counts_steps=counts_steps(pattern),
        identity=command_files(command, cwd),
    )


kinds = [
    Kind("command", CommandSpec, Command, f"{__name__}:take_snapshot", "A trainer on this service")
]
