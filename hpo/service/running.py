"""Starts a controller with the workers that this machine's settings call for."""

from importlib.util import find_spec

from sqlalchemy import ColumnElement, select

from hpo.backends import machine
from hpo.backends.local import LocalBackend
from hpo.backends.protocol import Backend
from hpo.controller.controller import Controller
from hpo.service.context import Context
from hpo.store import schema
from trials.errors import InputError


def open_backend(context: Context, workers: int | None) -> Backend:
    """Opens the back end that the operator chose, by default with one worker for each core."""
    operator, memory = context.operator, context.limits.worker_bytes
    if operator.backend.address is None or workers == 0:
        count = machine.cores() if workers is None else workers
        return LocalBackend(count, memory, operator.gpus, operator.trials_per_gpu)
    if find_spec("ray") is None:
        raise InputError(
            "backend.kind is 'ray', but Ray is not installed. Run `pip install 'rainbow-hpo[ray]'`."
        )
    from hpo.backends.cluster.backend import RayBackend

    return RayBackend(operator.backend.address, workers, memory, operator.trials_per_gpu)


def start_controller(
    context: Context, workers: int | None, *only: ColumnElement[bool]
) -> Controller:
    database = context.database
    return Controller(database, context.home, open_backend(context, workers), context.limits, *only)


def start_study_controller(context: Context, workers: int | None, name: str) -> Controller:
    return start_controller(context, workers, schema.studies.c.name == name)


def start_sweep_controller(context: Context, workers: int | None, name: str) -> Controller:
    runs = select(schema.sweeps.c.id).filter_by(name=name)
    return start_controller(context, workers, schema.studies.c.sweep_id.in_(runs))
