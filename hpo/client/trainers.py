"""Holds the script or the function that an outside worker runs, and describes it in digests."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

from hpo.backends.exchange import Brief
from trials.common.errors import InputError
from trials.runners.command.files import is_interpreter
from trials.runners.command.runner import Command
from trials.runners.command.spec import found_command
from trials.runners.external import Trainer
from trials.runners.function.fingerprints import fingerprint, parts_of
from trials.runners.function.runner import Function
from trials.runners.runner import Runner

_COMMAND = "the command"


class OwnTrainer:
    runner: Runner
    pickled: IO[bytes] | None = None
    warnings: Sequence[str] = ()

    def described(self) -> Trainer:
        raise NotImplementedError

    def has_trained(self) -> None:
        """Takes note that its first run has ended."""


class OwnCommand(OwnTrainer):
    runner: Command

    def __init__(self, command: Sequence[str], brief: Brief) -> None:
        if brief.suggests:
            raise InputError(
                "The study has no space, so only an Optuna objective can work on it, through "
                "hpo.work. For a command, list its dimensions under space."
            )
        self.runner = found_command("The command", command, Path.cwd(), brief.score_pattern, False)
        self.warnings = self.runner.check(brief.space, brief.objectives, in_request=False)
        self._at_first, self._has_trained = self._identity(self.runner), False

    def has_trained(self) -> None:
        """Takes the settings or data that changed during its first run for its own output."""
        self.runner, self._has_trained = self.runner.without_outputs(), True

    def described(self) -> Trainer:
        now = self.runner if self._has_trained else self.runner.without_outputs()
        identity = self._identity(now.as_it_is_now()) | {_COMMAND: self._at_first[_COMMAND]}
        return Trainer(
            form="command",
            identity=identity,
            sets_own_epochs=now.sets_own_epochs,
            outputs=tuple(self._at_first.keys() - identity.keys()),
        )

    @staticmethod
    def _identity(runner: Command) -> dict[str, str]:
        """Leaves out where the files and the interpreter are, since that differs among machines."""
        digests: dict[str, list[str]] = {}
        program, *arguments = runner.command
        name = Path(program).name
        line = "\0".join(
            [re.sub(r"[\d.]+$", "", name) if is_interpreter(name) else name, *arguments]
        )
        for path, digest in runner.identity.items():
            short = Path(path).name if Path(path).is_absolute() else path
            line = line.replace(str(runner.cwd / path), short).replace(f"./{short}", short)
            digests.setdefault(f"the file {short}", []).append(digest)
        digests[_COMMAND] = [line]
        return {
            part: hashlib.sha256(repr(each).encode()).hexdigest() for part, each in digests.items()
        }


class OwnFunction(OwnTrainer):
    def __init__(self, function: Callable[..., Any], pickled: IO[bytes], brief: Brief) -> None:
        self.pickled = pickled
        self.runner = Function(
            fingerprint=fingerprint(function),
            identity=parts_of(function),
            suggests=brief.suggests,
            directed=brief.directed,
        )

    def described(self) -> Trainer:
        identity, own_epochs = self.runner.identity, self.runner.sets_own_epochs
        return Trainer(form="function", identity=identity, sets_own_epochs=own_epochs)
