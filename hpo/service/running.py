"""Starts a controller with the workers that this machine's settings call for."""

from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from sqlalchemy import ColumnElement, select

from hpo.backends import machine
from hpo.backends.local import LocalBackend
from hpo.backends.protocol import Backend
from hpo.controller import cleanup
from hpo.controller.cleanup import Pending
from hpo.controller.controller import Controller
from hpo.service.context import Context
from hpo.storage import schema
from hpo.storage.schema import datasets
from trials.common.errors import InputError
from trials.common.files import remove, remove_abandoned
from trials.common.plugins import require_extra
from trials.common.processes import end_orphans
from trials.runners.function.pickling import PackedFunction


def clear_leftovers(context: Context) -> None:
    database, home = context.database, context.home
    end_orphans()
    remove_abandoned(home.datasets)
    for note, path, droppable in Pending(home, database).abandoned():
        # A study that needs a plugin cannot be read without it, and must not hold up the others.
        with suppress(InputError):
            if path.parent == home.datasets:
                with database.reading() as connection:
                    if not connection.scalar(select(datasets.c.name).filter_by(file=path.name)):
                        remove(path)
            elif not cleanup.tidy(database, home, path.name, droppable=droppable):
                continue
            remove(note)


def _local_backend(
    context: Context, workers: int | None, function: IO[bytes] | None = None
) -> LocalBackend:
    operator, count = context.operator, machine.cores() if workers is None else workers
    memory = context.limits.worker_bytes
    # A caller who asks for workers has said how many copies of the function may run at once.
    sharing = workers if function and workers else 1
    return LocalBackend(count, memory, operator.gpus, operator.trials_per_gpu, function, sharing)


def open_backend(
    context: Context, workers: int | None, function: PackedFunction | None = None
) -> Backend:
    """Opens the back end that was chosen, by default with one worker for each core.

    A caller's `function` leaves this machine only if the caller says so.
    """
    operator, memory = context.operator, context.limits.worker_bytes
    address = None if function and not context.chosen_backend else context.backend.address
    if address is None or workers == 0:
        return _local_backend(context, workers, function and function.file)
    require_extra("backend.kind 'ray'", "ray", "ray")
    from hpo.backends.cluster.backend import RayBackend

    return RayBackend(
        address, workers, memory, operator.trials_per_gpu, function, context.home.path
    )


def start_controller(
    context: Context,
    workers: int | None,
    *only: ColumnElement[bool],
    objects: Mapping[str, Any] | None = None,
    function: PackedFunction | None = None,
) -> Controller:
    clear_leftovers(context)
    backend = open_backend(context, workers, function)
    return Controller(
        context.database, context.home, backend, context.limits, *only, objects=objects
    )


def start_study_controller(
    context: Context, workers: int | None, name: str, **own: Any
) -> Controller:
    return start_controller(context, workers, schema.studies.c.name == name, **own)


def start_sweep_controller(context: Context, workers: int | None, name: str) -> Controller:
    runs = select(schema.sweeps.c.id).filter_by(name=name)
    return start_controller(context, workers, schema.studies.c.sweep_id.in_(runs))
