"""Turns the launch form into a study file or a sweep file, and a study back into the form."""

import textwrap
from typing import Any, Literal, Self

from fastapi import UploadFile
from pydantic import ConfigDict

from hpo.config import yaml_files
from hpo.schemas.limits import Limits
from hpo.server.pages.datasets import ReadingFields
from hpo.server.pages.dimension_fields import space_of
from trials.common.errors import InputError, shown
from trials.common.task import KINDS

MORE = "More settings"
_SWEEP_KEYS = {"study", "matrix", "schedule", "keep"}
_PLAIN_TASK_FIELDS = ("data", "env", "trainer", "direction")


def budget_of(trials: str, time: str) -> dict[str, Any]:
    given = {"trials": whole_number(trials), "time": whole_number(time)}
    return {key: value for key, value in given.items() if value != ""}


def whole_number(text: str) -> Any:
    """Reads a whole number. Anything else stays text, for the study file's checks to judge."""
    text = text.strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else text


def parsed(text: str, limits: Limits, label: str) -> dict[str, Any]:
    lines = [line for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    if not lines:
        return {}
    return yaml_files.parse(textwrap.dedent("\n".join(text.splitlines())).encode(), limits, label)


def merged(fields: dict[str, Any], more: dict[str, Any], path: str = "") -> dict[str, Any]:
    """Joins the fields' settings to the written ones, and refuses to choose between two."""
    joined = dict(fields)
    for key, written in more.items():
        typed = fields.get(key)
        if isinstance(typed, dict) and isinstance(written, dict):
            joined[key] = merged(typed, written, f"{path}{key}.")
        elif typed is None:
            joined[key] = written
        elif written is not None and written != typed:
            raise InputError(
                f"{path}{key} is {shown(typed)} in the form, and {shown(written)} under {MORE}. "
                "Remove one of the two."
            )
    return joined


def filled(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in ("", {}, [], None)}


class LaunchForm(ReadingFields):
    model_config = ConfigDict(extra="allow")  # The table of dimensions has fields for each.

    what: Literal["study", "sweep"] = "study"
    step: Literal["launch", "check", "dimensions"] = "launch"
    name: str = ""
    kind: str = ""
    bars: list[UploadFile | str] = []  # noqa: RUF012
    held: list[str] = []  # noqa: RUF012
    """The tickets of uploads that could not yet be read."""
    dataset: list[str] = []  # noqa: RUF012
    uploaded: list[str] = []  # noqa: RUF012
    """The datasets that this form has made, which follow its settings for reading them."""
    data: str = ""
    features: str = ""
    env: str = ""
    trainer: str = ""
    direction: str = ""
    agent: str = ""
    trials: str = ""
    time: str = ""
    priority: str = ""
    more: str = ""
    apart: bool = False
    """If it is true, a sweep makes a study of each dataset, and not one basket of them all."""
    matrix: str = ""
    cron: str = ""
    zone: str = ""
    warm_start: bool = False

    @classmethod
    def copying(cls, written: dict[str, Any], name: str) -> Self:
        """Fills the form with a study file. What has no field of its own goes under `more`."""
        rest = {key: value for key, value in written.items() if key != "name"}
        task, budget = dict(rest.pop("task")), dict(rest.pop("budget", None) or {})
        form = cls(name=name, kind=str(task.pop("kind")).strip().lower())
        if isinstance(task.get("dataset"), str | list):
            named = task.pop("dataset")
            form.dataset = named if isinstance(named, list) else [named]
        if isinstance(suite := task.get("env"), list) and suite[1:] and _are_ids(suite):
            task["env"] = ", ".join(suite)
        for section, key in ((rest, "agent"), (task, "direction")):  # The lists have lower case.
            if isinstance(section.get(key), str):
                section[key] = section[key].strip().lower()
        places = {"agent": rest, "priority": rest, "trials": budget, "time": budget}
        places |= dict.fromkeys(
            (*_PLAIN_TASK_FIELDS, "symbol", "date_format", "timezone", "encoding"), task
        )
        for field, section in places.items():
            if isinstance(section.get(field), str | int | float):
                setattr(form, field, str(section.pop(field)))
        form.more = yaml_files.as_yaml(filled(task=task, budget=budget) | rest)
        return form

    @property
    def files(self) -> list[UploadFile]:
        return [each for each in self.bars if not isinstance(each, str) and each.filename]

    def takes(self, key: str) -> bool:
        """Says whether the chosen kind of task has this key. Other kinds' fields are ignored."""
        return self.kind in KINDS and key in KINDS[self.kind].spec.model_fields

    def study_file(self, limits: Limits, *, with_table: bool = True) -> dict[str, Any]:
        """Returns the study file, which has no name, `with_table` of dimensions or without it."""
        more = parsed(self.more, limits, MORE)
        more = (more.get("study") or {}) if self._is_sweep_file(more) else more
        if not isinstance(more, dict):
            raise InputError(f"study is {shown(more)} under {MORE}. Write keys and values.")
        table = filled(space=space_of(self.model_extra or {})) if with_table else {}
        written = merged(self._fields(more) | table, {k: v for k, v in more.items() if k != "name"})
        task = written["task"]
        if task.get("data") and (task.get("dataset") or self.held):
            raise InputError(
                f"task.data is {shown(task['data'])}, and a dataset or an upload is chosen too. "
                "Remove one of the two."
            )
        return written

    def whole_file(self, limits: Limits) -> dict[str, Any]:
        """Returns the study file with its name, or the sweep file."""
        study, more = self.study_file(limits), parsed(self.more, limits, MORE)
        name = merged(filled(name=self.name.strip()), filled(name=more.get("name")))
        if self.what == "study":
            return name | study
        matrix = parsed(self.matrix, limits, "What to vary")
        if self._apart:
            matrix = merged({"task.dataset": self.dataset}, matrix, "matrix.")
        timetable = filled(cron=self.cron.strip(), timezone=self.zone.strip())
        fields = filled(matrix=matrix, schedule=timetable, warm_start=self.warm_start or None)
        rest = more if self._is_sweep_file(more) else {}
        rest = {key: value for key, value in rest.items() if key not in ("name", "study")}
        return name | {"study": study} | merged(fields, rest)

    @property
    def _apart(self) -> bool:
        return self.what == "sweep" and self.apart and len(self.dataset) > 1 and self.takes("data")

    def _is_sweep_file(self, more: dict[str, Any]) -> bool:
        return self.what == "sweep" and bool(_SWEEP_KEYS & more.keys())

    def _fields(self, more: dict[str, Any]) -> dict[str, Any]:
        # A whole file that is pasted into an untouched form brings its own kind.
        pasted = more["task"].get("kind") if isinstance(more.get("task"), dict) else None
        if pasted and self.kind in ("", next(iter(KINDS))) and not (self._task() or self.held):
            self.kind = str(pasted).strip().lower()
        return filled(
            task={"kind": pasted if str(pasted).lower() == self.kind else self.kind} | self._task(),
            agent=self.agent,
            budget=budget_of(self.trials, self.time),
            priority=_decimal(self.priority),
        )

    def _task(self) -> dict[str, Any]:
        task = {key: getattr(self, key).strip() for key in _PLAIN_TASK_FIELDS} | self.reading()
        if "," in task["env"]:
            task["env"] = [each.strip() for each in task["env"].split(",") if each.strip()]
        task["features"] = [name.strip() for name in self.features.split(",") if name.strip()]
        if not self._apart:
            task["dataset"] = self.dataset[0] if len(self.dataset) == 1 else self.dataset
        return {key: value for key, value in filled(**task).items() if self.takes(key)}


def _are_ids(suite: list[Any]) -> bool:
    return all(isinstance(each, str) and "," not in each for each in suite)


def _decimal(text: str) -> Any:
    try:
        return whole_number(text) if text.strip().isdigit() else float(text)
    except ValueError:
        return text.strip()
