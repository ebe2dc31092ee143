"""Finds out whether this machine is fit to train: versions, database, back end and each GPU."""

import json
import platform
import subprocess
from contextlib import closing
from importlib.metadata import PackageNotFoundError, version

from pydantic import BaseModel

from hpo.backends import machine
from hpo.backends.gpu_health import run_selfcheck
from hpo.backends.protocol import Needs
from hpo.schemas.documents import finite
from hpo.service.context import Context
from hpo.service.running import open_backend
from trials.common.contract import EAGER
from trials.common.errors import InputError, printable
from trials.common.gpus import Gpu, find_gpus

_PACKAGES = ("rainbow-hpo", "torch", "optuna", "gymnasium", "ray")
_CHECK_SECONDS = 180
"""The check takes about ten seconds, but a machine that is busy training must pass it too."""


class Comparison(BaseModel):
    name: str
    agrees: bool
    difference: float | None
    """The distance between the eager and the captured run's weights, over how far they moved."""
    eager_updates_a_second: float
    captured_updates_a_second: float
    not_captured: dict[str, str]


class Finding(BaseModel):
    ok: bool
    detail: str


class Device(Finding):
    device: str
    free_bytes: float | None = None
    checks: list[Comparison] = []


class Checkup(BaseModel):
    ok: bool
    versions: dict[str, str | None]
    cores: int
    memory_bytes: int
    database: Finding
    backend: Finding
    devices: list[Device]


def check_up(context: Context) -> Checkup:
    """Checks the database, the back end and each GPU, or the CPU if no GPU is usable.

    Each device is checked in a process of its own, so this one never touches CUDA.
    """
    found = find_gpus(context.operator.gpus)
    devices = [
        Device(ok=False, device=f"cuda:{gpu.index}", detail=f"{gpu.name}. It is unused: {why}.")
        if (why := found.unfit_for_torch(gpu))
        else _check_device(gpu)
        for gpu in found.gpus
    ]
    if not found.for_torch().gpus:
        devices.append(_check_device(None))
    database, backend = _check_database(context), _check_backend(context)
    return Checkup(
        ok=all(each.ok for each in (database, backend, *devices)),
        versions={"python": platform.python_version()}
        | {name: _version(name) for name in _PACKAGES},
        cores=machine.cores(),
        memory_bytes=machine.memory_bytes(),
        database=database,
        backend=backend,
        devices=devices,
    )


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _check_database(context: Context) -> Finding:
    try:
        return Finding(ok=True, detail=f"{context.database.label} answers, and is up to date.")
    except InputError as error:
        return Finding(ok=False, detail=str(error))


def _check_backend(context: Context) -> Finding:
    try:
        backend = open_backend(context, None)
    except InputError as error:
        return Finding(ok=False, detail=str(error))
    needs = Needs(device="auto", torch=True)
    with closing(backend):
        return Finding(ok=backend.capacity(needs) > 0, detail=backend.describe(needs))


def _check_device(gpu: Gpu | None) -> Device:
    name = gpu.name if gpu else platform.processor() or platform.machine()
    found = Device(
        ok=False,
        device=f"cuda:{gpu.index}" if gpu else "cpu",
        detail=name,
        free_bytes=finite(gpu.free_bytes) if gpu else None,
    )
    try:
        done = run_selfcheck(gpu, _CHECK_SECONDS)
    except subprocess.TimeoutExpired:
        found.detail += f". Its check did not end within {_CHECK_SECONDS} s."
        return found
    if done.returncode:
        found.detail += f". Its check failed: {printable(done.stderr)[-400:]}"
        return found
    found.checks = [Comparison(**each) for each in json.loads(done.stdout.splitlines()[-1])]
    found.ok = all(each.agrees for each in found.checks)
    if not found.ok:
        found.detail += f". Captured training differs from eager here: set {EAGER}=1."
    return found
