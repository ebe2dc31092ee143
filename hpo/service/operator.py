"""Reads the operator's file, and reads it again when it changes."""

import logging
import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, HttpUrl, model_validator

from hpo.config import yaml_files
from hpo.schemas.limits import Limits
from trials.common.errors import InputError, shown
from trials.common.fields import OneOrMany, Section, Text, Whole, validated
from trials.common.files import with_home
from trials.common.origin import NamedTrainer, Permissions

_log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"(ray://)?([\w.-]+|\[[0-9a-fA-F:]+\]):\d{1,5}")


class BackendChoice(Section):
    kind: Literal["local", "ray"] = "local"
    address: Text | None = None

    @model_validator(mode="after")
    def _addressed(self) -> Self:
        if self.kind == "local" and self.address is not None:
            raise InputError("backend.address is set, but backend.kind is 'local'. Make it ray.")
        if self.kind == "ray" and not _ADDRESS.fullmatch(self.address or ""):
            raise InputError(
                f"backend.address is {shown(self.address)}. Give the host and port of a running "
                'cluster\'s head, such as "head:6379".'
            )
        return self


class Operator(Permissions):
    backend: BackendChoice = BackendChoice()
    gpus: Annotated[tuple[Text, ...], OneOrMany] | None = None
    trials_per_gpu: Whole | None = Field(None, ge=1)
    hosts: Annotated[tuple[Text, ...], OneOrMany] = ()
    webhook: HttpUrl | None = None
    limits: Limits = Limits()

    @property
    def placement(self) -> tuple[object, ...]:
        """Lists what a controller's workers are started with."""
        return self.backend, self.gpus, self.trials_per_gpu, self.limits.worker_bytes

    @model_validator(mode="after")
    def _own_gpus(self) -> Self:
        if self.gpus is not None and self.backend.kind == "ray":
            raise InputError(
                f"gpus is {list(self.gpus)}, but on a Ray cluster each node chooses its GPUs. "
                "Remove it, and set CUDA_VISIBLE_DEVICES where you run `ray start`."
            )
        return self


def read_operator(path: Path | None) -> Operator:
    """Reads the operator's file, or gives the defaults. Paths in the file are relative to it."""
    if path is None:
        return Operator()
    written = yaml_files.read_file(path, Limits())
    try:
        operator = validated(Operator, written)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    base = path.resolve().parent

    def folder(field: str, given: Path) -> Path:
        resolved = (base / with_home(given)).resolve()
        if not resolved.is_dir():
            raise InputError(f"{path}: {field} is {str(given)!r}, which is no folder. Create it.")
        return resolved

    trainers = {
        name: NamedTrainer(command=each.command, cwd=folder(f"trainers.{name}.cwd", each.cwd))
        for name, each in operator.trainers.items()
    }
    data_dir = operator.data_dir and folder("data_dir", operator.data_dir)
    return operator.model_copy(update={"data_dir": data_dir, "trainers": trainers})


class OperatorFile:
    """Raises `InputError` for a mistake at first. After a later one, the last sound file holds."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._reading = path and path.absolute(), threading.Lock()
        self._seen, self._operator = self._stamp(), read_operator(path)

    def current(self) -> Operator:
        with self._reading:
            if (stamp := self._stamp()) != self._seen:
                self._seen = stamp
                try:
                    self._operator = read_operator(self._path)
                except InputError as error:
                    _log.warning("%s\nThe file's earlier settings hold until then.", error)
            return self._operator

    def _stamp(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            if found := self._path and self._path.stat():
                return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return None
