"""Starts a controller with the workers that this machine's settings call for."""

from sqlalchemy import ColumnElement, select

from hpo.backends import machine
from hpo.backends.local import LocalBackend
from hpo.controller.controller import Controller
from hpo.service.context import Context
from hpo.store import schema
from trials.gpus import has_gpu


def start_controller(
    context: Context, workers: int | None, *only: ColumnElement[bool]
) -> Controller:
    """Without `workers`, one for each core."""
    count = machine.cores() if workers is None else workers
    operator = context.operator
    if operator.trials_per_gpu and operator.gpus != () and has_gpu():
        count = min(count, operator.trials_per_gpu)  # Every worker uses the first card.
    backend = LocalBackend(count, context.limits.worker_bytes, operator.gpus)
    return Controller(context.database, context.home, backend, context.limits, *only)


def start_study_controller(context: Context, workers: int | None, name: str) -> Controller:
    return start_controller(context, workers, schema.studies.c.name == name)


def start_sweep_controller(context: Context, workers: int | None, name: str) -> Controller:
    runs = select(schema.sweeps.c.id).filter_by(name=name)
    return start_controller(context, workers, schema.studies.c.sweep_id.in_(runs))
