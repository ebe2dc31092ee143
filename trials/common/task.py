"""Defines what all kinds of task share, and lists the kinds. Their records load no torch.

A task is a `Problem`, which says what a built-in agent learns, or a `Runner`, which says how a
trainer of the user's own is run.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, SerializeAsAny

from trials.common.contract import Message
from trials.common.fields import Section
from trials.common.objectives import Objectives
from trials.common.plugins import Registry
from trials.common.space import Space

Upload = Callable[[Sequence[str], dict[str, Any]], dict[str, str]]
"""Uploads the files that match patterns, or none, and returns their datasets by symbol."""


class Task(Message):
    """Holds the snapshot of a task that was taken at submission."""

    kind: str
    content_hash: str | None = None
    """A hash of the task's data, where that can be seen."""
    code_hash: str | None = None
    """A hash of the user's code, where the study keeps a copy."""
    summary: Any = None
    """A description of dated data, for the study's document."""

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> "Task":
        return cls.model_validate(fields)

    def inputs(self, folder: Path, *, test: bool) -> dict[str, Path]:
        """Names the files that a run or the test reads. The study's own are in `folder`."""
        return {}

    def damaged_inputs(self, folder: Path) -> list[Path]:
        inputs = self.inputs(folder, test=True).values()
        return [path for path in inputs if path.is_relative_to(folder) and not path.exists()]

    def check(self, space: Space, objectives: Objectives, *, in_request: bool) -> list[str]:
        """Raises `InputError` if it cannot serve this search. Otherwise it returns any warnings."""
        return []

    def repeatable(self, written: dict[str, Any], folder: Path) -> dict[str, Any]:
        """Changes the `task` of a study file so that it gives this task from any folder."""
        return written


NO_SNAPSHOT = Task(kind="unpinned")
"""The task of a plan whose inputs have not been read, or could not be."""


class Snapshot(NamedTuple):
    task: Task
    writers: Mapping[str, Callable[[Path], None]] = {}
    """Each writes the input of its name, for the study to keep."""
    settled: Mapping[str, Any] = {}
    """Keys of the study file's `task` whose defaults followed from the data."""
    continues: Callable[[Task], bool] = lambda earlier: False
    """Says whether the data is that of an earlier task, with only later bars added."""


class TaskSpec(Section):
    """Describes the `task` of a study file."""

    kind: str

    @property
    def declares_space(self) -> bool:
        """Says whether the trials themselves name the dimensions, as they run."""
        return False

    def without_space(self, has_objectives: bool) -> Self:
        """Returns it for a study that has neither an agent nor a `space`."""
        return self

    @property
    def own_steps(self) -> tuple[int | None, ...]:
        """Lists the steps of each member of a suite, or None for one that has the study's."""
        return ()

    def lengthened(self, times: float) -> dict[str, Any]:
        """Returns the keys that change, as they are written, when those steps are multiplied."""
        return {}

    def uploaded(self, written: dict[str, Any], upload: Upload) -> dict[str, Any]:
        """Returns the `task` that a client should send, with datasets in place of its files."""
        return written


@dataclass(frozen=True)
class Kind:
    name: str
    spec: type[TaskSpec]
    task: type[Task]
    snapshot: str
    """A `module:function` that reads and checks all that a spec names, given its `Origin`."""
    title: str = ""
    budget: Mapping[str, float] = field(default_factory=dict)
    """Replacements for the defaults of a study's budget."""


KINDS = Registry[Kind](
    "kinds",
    *("trials.market.problem", "trials.gym.problem", "trials.runners.command.spec"),
    *("trials.runners.function.runner", "trials.runners.external"),
)


def _by_tag(task: Any) -> Any:
    if isinstance(task, dict) and task["kind"] != NO_SNAPSHOT.kind:
        return KINDS[task["kind"]].task.restored(task)
    return task


TAGGED = BeforeValidator(_by_tag)
TaggedTask = Annotated[SerializeAsAny[Task], TAGGED]
