"""Calls the caller's function in a worker, and turns the way that it ends into that of a trial."""

import os
import random
import sys
import traceback
from collections.abc import Generator, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import numpy as np
from optuna import TrialPruned

from trials.common.contract import Stopped, TrainerError
from trials.common.errors import printable
from trials.rl.work import Assignment
from trials.runners.function.pickling import received_function
from trials.runners.function.study import Halt, Misuse
from trials.runners.function.trial import Trial
from trials.runners.runner import Link, Note


def warm_up() -> None:
    with suppress(Exception):  # `call` meets the same error, and can report it.
        received_function()


def call(work: Assignment, link: Link, *, suggests: bool, directed: bool) -> None:
    trial = Trial(work, link, suggests=suggests, directed=directed)
    try:
        _run(trial)
    except Halt:
        raise Stopped from None
    except Misuse as misuse:
        link.note(Note(refusal=str(misuse)))
    except (Exception, SystemExit) as error:
        trial._declare()
        if not isinstance(error, TrialPruned):
            raise _logged(error, link) from None
        link.note(Note(pruned=printable(f"its objective raised TrialPruned {error}")))


def _run(trial: Trial) -> None:
    try:
        function = received_function()
    except Exception as error:
        raise Misuse(
            f"A worker could not load the function ({type(error).__name__}: {error}). Build the "
            "objects that it uses inside it, or define them in a module that can be imported."
        ) from None
    _seed_generators(trial.seed)
    with _process_restored(), _forks_ended():
        returned = function(trial)
        if isinstance(returned, Iterator):
            returned = _epochs(returned, trial)
    trial._finish(returned)


@contextmanager
def _process_restored() -> Iterator[None]:
    """Undoes a trial's changes to its worker, which would otherwise reach the next trials."""
    environment, streams, arguments = dict(os.environ), (sys.stdout, sys.stderr), list(sys.argv)
    try:
        with chdir("."):
            yield
    finally:
        _flush()
        (sys.stdout, sys.stderr), sys.argv = streams, arguments
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ |= {k: v for k, v in environment.items() if os.environ.get(k) != v}


@contextmanager
def _forks_ended() -> Iterator[None]:
    """Ends a forked child once it leaves the function, as the end of a script would."""
    worker, status = os.getpid(), 0
    try:
        yield
    except BaseException as error:
        if os.getpid() == worker:
            raise
        if isinstance(error, SystemExit):
            status = error.code if isinstance(error.code, int) else int(error.code is not None)
        else:
            traceback.print_exc()
            status = 1
    if os.getpid() != worker:
        _flush()
        os._exit(status)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _epochs(epochs: Iterator[object], trial: Trial) -> object:
    """Reports all that a generator yields, and returns what it returns."""
    try:
        while True:
            trial.end_epoch(next(epochs))
    except StopIteration as end:
        return end.value
    finally:
        if isinstance(epochs, Generator):
            epochs.close()


def _seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def _logged(error: BaseException, link: Link) -> TrainerError:
    """Writes the traceback to the log, from the function's own frame on."""
    described = traceback.TracebackException.from_exception(error)
    described.stack[:] = [frame for frame in described.stack if frame.filename != __file__]
    text = "".join(described.format())
    link.output(text.encode(errors="replace"))
    said = printable(f"{type(error).__name__}: {error}".removesuffix(": "))[:400]
    for frame in described.stack[-1:]:
        said += f" ({Path(frame.filename).name}, line {frame.lineno})"
    return TrainerError(said, tail=f"{type(error).__name__}: {error}")
