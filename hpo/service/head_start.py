"""Starts a study's first workers while its data is still being read.

A worker takes as long to load torch as the controller does to load and plan. This module must
itself be quick to import.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpo.backends import machine
from hpo.backends.process import WorkerProcess
from hpo.config.yaml_files import read_file
from hpo.service.context import Context
from trials.common.errors import InputError
from trials.common.task import KINDS

_MOST = 4
"""The study may be refused, or have only a trial or two."""


@contextmanager
def head_start(context: Context, file: Path, workers: int | None) -> Iterator[list[WorkerProcess]]:
    """Yields the workers, and ends any that are still in the list afterwards."""
    wanted = (
        machine.cores() > 1 and not context.operator.backend.address and _uses_agent(context, file)
    )
    count = min(_MOST, workers or machine.cores()) * wanted
    spares = [WorkerProcess(None, torch=True) for _ in range(count)]
    try:
        yield spares
    finally:
        for spare in spares:
            spare.kill()
            spare.channel.close()


def _uses_agent(context: Context, file: Path) -> bool:
    with suppress(InputError, LookupError, TypeError):  # The planner says what is wrong.
        if file.is_file():  # A pipe can be read only once.
            return KINDS[read_file(file, context.limits)["task"]["kind"]].uses_agent
    return False
