"""Starts a controller with the workers that this machine's settings call for."""

from sqlalchemy import ColumnElement

from hpo.backends import machine
from hpo.backends.local import LocalBackend
from hpo.controller.controller import Controller
from hpo.service.context import Context


def start_controller(
    context: Context, workers: int | None, *only: ColumnElement[bool]
) -> Controller:
    """Without `workers`, one for each core."""
    count = machine.cores() if workers is None else workers
    backend = LocalBackend(count, context.limits.worker_bytes)
    return Controller(context.database, context.home, backend, context.limits, *only)
