"""Defines the client's methods for sweeps and schedules."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hpo.client.transport import Transport, route
from hpo.config import matrix, yaml_files
from hpo.config.from_python import Spec, plain
from hpo.config.study_file import StudySpec
from hpo.config.sweep_file import SweepSpec
from hpo.config.uploads import local_files
from hpo.schemas.errors import NotFoundError
from hpo.schemas.limits import Limits
from hpo.schemas.page import Page
from hpo.schemas.sweeps import CellOrders, ScheduleDocument, SweepDocument
from trials.common.errors import InputError
from trials.common.fields import validated


class SweepClient(Transport):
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
