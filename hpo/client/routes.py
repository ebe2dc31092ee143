"""Defines the client's method for each route of the REST API."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from hpo.client.transport import Transport, as_files, route
from hpo.config import matrix, yaml_files
from hpo.config.from_python import ALONE, Bars, Location, Spec, given_study, plain
from hpo.config.study_file import StudySpec
from hpo.config.sweep_file import SweepSpec
from hpo.config.uploads import local_files
from hpo.schemas.access import AuditDocument
from hpo.schemas.ask_tell import Advice, LeasedTrial
from hpo.schemas.documents import (
    ACTIVE_STATES,
    Comparison,
    EventDocument,
    StudyDocument,
    TrialDocument,
    WorkerDocument,
)
from hpo.schemas.errors import ConflictError, NotFoundError, UnavailableError
from hpo.schemas.limits import Limits
from hpo.schemas.page import Page
from hpo.schemas.sweeps import CellOrders, ScheduleDocument, SweepDocument
from trials.common.errors import InputError
from trials.common.fields import validated
from trials.common.files import replacing


class Client(Transport):
    """Calls the REST API. All of the errors that it raises are kinds of `hpo.InputError`."""

    def submit(
        self,
        spec: Spec,
        *,
        extend: bool = False,
        bars: "Bars | None" = None,
        accept_changes: bool = False,
    ) -> StudyDocument:
        """Queues a study, from a file's content or its path. With `extend`, it may raise a budget.

        `bars` is uploaded: a DataFrame or a path or, for a basket, a dict of them by symbol. So
        are the files that a study file names, if they are on this machine.
        """
        written, folder, tables, names_files = given_study(spec, bars, Limits())
        if not names_files:
            return self._submit(written, extend, accept_changes)
        with self._uploading(folder) as upload, as_files(tables) as files:
            if files:
                paths = [str(path) for path in files.values()]
                written["task"]["data"] = paths[0] if ALONE in files else paths
            task = validated(StudySpec, written).task.uploaded(written["task"], upload)
            if files and ALONE not in files:
                task["dataset"] = dict(zip(files, task["dataset"].values(), strict=True))
            return self._submit(written | {"task": task}, extend, accept_changes)

    def _submit(self, spec: dict[str, Any], extend: bool, accept_changes: bool) -> StudyDocument:
        try:
            return self._call(StudyDocument, "POST", route("studies"), json=spec)
        except ConflictError:
            if extend or accept_changes:
                path, params = route("studies", spec["name"]), {"accept_changes": accept_changes}
                with suppress(NotFoundError):  # The name is taken by a study that is not ours.
                    return self._call(StudyDocument, "PATCH", path, json=spec, params=params)
            raise

    def submit_file(self, path: str | Path, *, accept_changes: bool = False) -> StudyDocument:
        """Submits a study file, and uploads its task's files if they are on this machine.

        Otherwise the service looks for the data in its `data_dir`.
        """
        return self.submit(path, extend=True, accept_changes=accept_changes)

    def compare(self, *names: str) -> Comparison:
        return self._call(Comparison, "GET", route("comparison"), params={"study": names})

    def study(self, name: str) -> StudyDocument:
        return self._call(StudyDocument, "GET", route("studies", name))

    def studies(self, limit: int = 100, cursor: str | None = None) -> Page[StudyDocument]:
        return self._page(Page[StudyDocument], route("studies"), limit, cursor)

    def wait(self, name: str, timeout: float | None = None) -> StudyDocument:
        """Waits until the study is neither queued nor running, even across a service's restart."""
        started, study = time.monotonic(), self.study(name)
        while study.state in ACTIVE_STATES:
            if timeout is not None and time.monotonic() - started > timeout:
                raise TimeoutError(f"{name} is still {study.state} after {timeout:g} s")
            time.sleep(0.25)
            with suppress(UnavailableError):
                study = self.study(name)
        return study

    def pause(self, name: str) -> StudyDocument:
        return self._call(StudyDocument, "POST", route("studies", name, "pause"))

    def resume(self, name: str, *, accept_changes: bool = False) -> StudyDocument:
        params = {"accept_changes": accept_changes}
        return self._call(StudyDocument, "POST", route("studies", name, "resume"), params=params)

    def cancel(self, name: str) -> StudyDocument:
        return self._call(StudyDocument, "POST", route("studies", name, "cancel"))

    def delete(self, name: str) -> None:
        self._send("DELETE", route("studies", name))

    def trials(self, name: str, limit: int = 100, cursor: str | None = None) -> Page[TrialDocument]:
        return self._page(Page[TrialDocument], route("studies", name, "trials"), limit, cursor)

    def trial(self, name: str, number: int) -> TrialDocument:
        return self._call(TrialDocument, "GET", route("studies", name, "trials", number))

    def log(self, name: str, number: int) -> str:
        return self._send("GET", route("studies", name, "trials", number, "log")).text

    def replay(self, name: str, number: int) -> dict[str, Any]:
        """Returns a study file that repeats the trial. Its `task.data` is a path on the server."""
        spec: dict[str, Any] = self._send(
            "GET", route("studies", name, "trials", number, "config")
        ).json()
        return spec

    def params(self, name: str, *, as_space: bool = False) -> dict[str, Any]:
        """Returns the winner's exact parameters or, before there is a result, the best trial's."""
        path, query = route("studies", name, "params"), {"as_space": as_space}
        params: dict[str, Any] = self._send("GET", path, params=query).json()
        return params

    def curves(self, name: str, trial: int | None = None) -> str:
        """Returns the curves of the winner's fresh seeds, or another finalist's, as CSV."""
        params = {} if trial is None else {"trial": trial}
        return self._send("GET", route("studies", name, "curves"), params=params).text

    def retrain(self, study: str, /, name: str, **options: Any) -> StudyDocument:
        """Queues a study of this `name`, which trains the winner of `study` again.

        The options are `steps`, `seeds`, `epochs`, `defaults` and `accept_changes`.
        """
        asked = plain({"name": name, **options})
        return self._call(StudyDocument, "POST", route("studies", study, "retrain"), json=asked)

    def events(self, name: str, after: int = 0) -> list[EventDocument]:
        """Returns the events past the id `after` that have happened, without waiting for more."""
        params = {"after": after, "follow": False}
        text = self._send("GET", route("studies", name, "events"), params=params).text
        blocks = [
            dict(line.split(": ", 1) for line in each.split("\n"))
            for each in text.split("\n\n")[:-1]
        ]
        return [
            EventDocument.model_validate(
                {"id": b["id"], "kind": b["event"], "data": json.loads(b["data"])}
            )
            for b in blocks
            if "id" in b
        ]

    def importances(self, name: str) -> dict[str, float]:
        shares: dict[str, float] = self._send("GET", route("studies", name, "importances")).json()
        return shares

    def report(self, name: str) -> str:
        """Returns the study's report, as HTML."""
        return self._send("GET", route("studies", name, "report")).text

    def write_policy(self, name: str, target: IO[bytes] | Location) -> None:
        """Writes the study's policy to `target`, as a zip archive of the exported files."""
        self._download(route("studies", name, "policy"), target)

    def write_test_rows(self, name: str, target: IO[bytes] | Location) -> None:
        """Writes a market study's test to `target` as CSV, with a row for each bar."""
        self._download(route("studies", name, "test-rows"), target)

    def write_bars(self, name: str, target: IO[bytes] | Location) -> None:
        """Writes the study's own copy of its price bars to `target`, as a safetensors file."""
        self._download(route("studies", name, "bars"), target)

    def audit(
        self, limit: int = 100, cursor: str | None = None, *, name: str | None = None
    ) -> Page[AuditDocument]:
        """Returns who changed what, newest first, perhaps only for whatever has this `name`."""
        only = {} if name is None else {"name": name}
        return self._page(Page[AuditDocument], route("audit"), limit, cursor, **only)

    def workers(self, limit: int = 100, cursor: str | None = None) -> Page[WorkerDocument]:
        return self._page(Page[WorkerDocument], route("workers"), limit, cursor)

    def ask(self, name: str) -> LeasedTrial | None:
        """Leases a trial to train, or returns None while other workers have every trial.

        It raises `ConflictError` once the study has ended, or while it is paused.
        """
        response = self._send("POST", route("studies", name, "ask"))
        return LeasedTrial.model_validate_json(response.content) if response.content else None

    def report_epoch(
        self,
        name: str,
        trial: LeasedTrial,
        epoch: int,
        score: float,
        *,
        loss: float | None = None,
        grad_norm: float | None = None,
        metrics: Mapping[str, float] | None = None,
    ) -> bool:
        """Reports an epoch, and returns whether to stop training."""
        sent = {
            "attempt": trial.attempt,
            "epoch": epoch,
            "score": score,
            "loss": loss,
            "grad_norm": grad_norm,
            **({"metrics": dict(metrics)} if metrics else {}),
        }
        path = route("studies", name, "trials", trial.number, "report")
        return self._call(Advice, "POST", path, content=json.dumps(sent, default=float)).stop

    def tell(
        self,
        name: str,
        trial: LeasedTrial,
        *,
        score: float | None = None,
        error: str | None = None,
        metrics: Mapping[str, float] | None = None,
    ) -> TrialDocument:
        """Ends the trial. With neither `score` nor `error`, the reported epochs give the score."""
        given = {"attempt": trial.attempt, "score": score, "error": error, "metrics": metrics}
        sent = json.dumps(
            {key: value for key, value in given.items() if value is not None}, default=float
        )
        return self._call(
            TrialDocument,
            "POST",
            route("studies", name, "trials", trial.number, "tell"),
            content=sent,
        )

    def _download(self, path: str, target: IO[bytes] | Location) -> None:
        if isinstance(target, str | os.PathLike):
            with replacing(Path(target)) as temporary, temporary.open("wb") as file:
                return self._download(path, file)
        with self._open("GET", path) as response:
            return target.writelines(response.iter_bytes())

    def submit_sweep(self, spec: Spec, *, force: bool = False) -> SweepDocument:
        """Creates the sweep, extends it or starts its next run, as `hpo sweep run` does."""
        if not isinstance(spec, Mapping):
            return self.submit_sweep_file(Path(spec), force=force)
        spec = dict(plain(spec))
        with suppress(NotFoundError):
            path, params = route("sweeps", spec.get("name")), {"force": force}
            return self._call(SweepDocument, "PATCH", path, json=spec, params=params)
        return self._call(SweepDocument, "POST", route("sweeps"), json=spec)

    def submit_sweep_file(self, path: str | Path, *, force: bool = False) -> SweepDocument:
        """Submits a sweep file, and uploads the files of `task.data` if all are on this machine.

        Otherwise the service looks for them in its `data_dir`.
        """
        written, folder = yaml_files.read_file(Path(path), Limits()), Path(path).parent
        spec = validated(SweepSpec, written)

        axes = matrix.axes(spec, lambda pattern: local_files(pattern, folder) or [pattern])
        task, files = spec.study.get("task") or {}, axes.pop(matrix.DATA, None)
        if not isinstance(task, dict):
            return self.submit_sweep(written, force=force)
        others = {key: values[0] for key, values in axes.items()}
        with self._uploading(folder) as upload:
            tasks = []
            for values in [{matrix.DATA: data} for data in files or ()] or [{}]:
                file = matrix.study_file(spec, others | values, "cell")
                try:
                    checked = validated(StudySpec, file).task
                except InputError:  # The service says which cell is wrong.
                    return self.submit_sweep(written, force=force)
                tasks.append(checked.uploaded(task | {"data": file["task"].get("data")}, upload))
            if any("data" in each for each in tasks):
                return self.submit_sweep(written, force=force)
            datasets = [each.pop("dataset") for each in tasks]
            if files or isinstance(datasets[0], str):
                axes = {matrix.DATASET: datasets, **axes}
            else:
                tasks[0]["dataset"] = datasets[0]
            study = {**spec.study, "task": {k: v for k, v in tasks[0].items() if k != "data"}}
            return self.submit_sweep({**written, "study": study, "matrix": axes}, force=force)

    def sweep(self, name: str, run: int | None = None) -> SweepDocument:
        params = {} if run is None else {"run": run}
        return self._call(SweepDocument, "GET", route("sweeps", name), params=params)

    def sweeps(self, limit: int = 100, cursor: str | None = None) -> Page[SweepDocument]:
        return self._page(Page[SweepDocument], route("sweeps"), limit, cursor)

    def pause_sweep(self, name: str) -> SweepDocument:
        return self._call(SweepDocument, "POST", route("sweeps", name, "pause"))

    def resume_sweep(self, name: str) -> SweepDocument:
        return self._call(SweepDocument, "POST", route("sweeps", name, "resume"))

    def cancel_sweep(self, name: str) -> SweepDocument:
        return self._call(SweepDocument, "POST", route("sweeps", name, "cancel"))

    def delete_sweep(self, name: str) -> None:
        self._send("DELETE", route("sweeps", name))

    def add_schedule(self, spec: Spec) -> ScheduleDocument:
        """Adds a schedule, or replaces the one of that name.

        Its `task.data` names files in the service's `data_dir`.
        """
        if not isinstance(spec, Mapping):
            return self.add_schedule_file(Path(spec))
        spec = dict(plain(spec))
        with suppress(NotFoundError):
            return self._call(
                ScheduleDocument, "PATCH", route("schedules", spec.get("name")), json=spec
            )
        return self._call(ScheduleDocument, "POST", route("schedules"), json=spec)

    def add_schedule_file(self, path: str | Path) -> ScheduleDocument:
        """Adds a sweep file's schedule. It uploads nothing: each firing must read fresh files."""
        return self.add_schedule(yaml_files.read_file(Path(path), Limits()))

    def schedule(self, name: str) -> ScheduleDocument:
        return self._call(ScheduleDocument, "GET", route("schedules", name))

    def schedules(self, limit: int = 100, cursor: str | None = None) -> Page[ScheduleDocument]:
        return self._page(Page[ScheduleDocument], route("schedules"), limit, cursor)

    def pause_schedule(self, name: str) -> ScheduleDocument:
        return self._call(ScheduleDocument, "POST", route("schedules", name, "pause"))

    def resume_schedule(self, name: str) -> ScheduleDocument:
        return self._call(ScheduleDocument, "POST", route("schedules", name, "resume"))

    def trigger_schedule(self, name: str, *, force: bool = False) -> ScheduleDocument:
        path = route("schedules", name, "trigger")
        return self._call(ScheduleDocument, "POST", path, params={"force": force})

    def orders(self, name: str, cell: str) -> CellOrders:
        """Returns the target positions of the champion of a schedule's cell."""
        return self._call(CellOrders, "GET", route("schedules", name, "cells", cell, "orders"))

    def remove_schedule(self, name: str) -> None:
        self._send("DELETE", route("schedules", name))
