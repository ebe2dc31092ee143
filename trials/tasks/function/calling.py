"""Calls the caller's function in a worker, and turns the way that it ends into that of a trial."""

import random
import sys
import traceback
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from trials.contract import Stopped, TrainerError
from trials.errors import printable
from trials.parcel import received_function
from trials.tasks.function.trial import Halt, Misuse, Trial
from trials.tasks.link import Link, Note
from trials.tasks.work import Assignment


def warm_up() -> None:
    with suppress(Exception):  # `call` meets the same error, and can report it.
        received_function()


def call(work: Assignment, link: Link) -> None:
    trial = Trial(work, link)
    try:
        _run(trial)
    except Halt:
        raise Stopped from None
    except Misuse as misuse:
        link.note(Note(refusal=str(misuse)))
    except (Exception, SystemExit) as error:
        trial._declare()
        if not _is_optunas_pruning(error):
            raise _logged(error, link) from None
        link.note(Note(pruned=printable(f"its objective raised TrialPruned {error}")))
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        link.output(b"")  # This trims a log that the function's own prints made too long.


def _run(trial: Trial) -> None:
    try:
        function = received_function()
    except Exception as error:
        raise Misuse(
            f"A worker could not load the function ({type(error).__name__}: {error}). Build the "
            "objects that it uses inside it, or define them in a module that can be imported."
        ) from None
    _seed_generators(trial.seed)
    returned = function(trial)
    if isinstance(returned, Iterator):
        returned = _epochs(returned, trial)
    trial._finish(returned)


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


def _is_optunas_pruning(error: BaseException) -> bool:
    exceptions = sys.modules.get("optuna.exceptions")  # Only the function itself loads Optuna here.
    return exceptions is not None and isinstance(error, exceptions.TrialPruned)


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
