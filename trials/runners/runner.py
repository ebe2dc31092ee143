"""Defines a runner, which trains a run in a worker, and what it can say to its controller."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal, Self, cast

from pydantic import JsonValue

from trials.common.contract import Message, Params, Report, Stopped
from trials.common.files import files_within
from trials.common.space import Dimension, Space
from trials.common.task import Task
from trials.rl.export.folder import Manifest, export_files
from trials.rl.problem import Problem, problem_types
from trials.rl.work import Assignment

MOST_WARNINGS = 10


class Enqueued(Message):
    params: Params
    attributes: dict[str, JsonValue] = {}  # noqa: RUF012


class Note(Message):
    """Carries what a run says beside its reports."""

    warning: str | None = None
    counts_from_zero: bool = False
    attributes: dict[str, JsonValue] = {}  # noqa: RUF012
    study_attributes: dict[str, JsonValue] = {}  # noqa: RUF012
    enqueued: Enqueued | None = None
    ends_search: bool = False
    pruned: str | None = None
    """Why the trial ended itself as pruned."""
    refusal: str | None = None
    """How the trainer is misused, which no other configuration is likely to mend."""
    stops_study: bool = False
    """Whether the refusal puts the scores of the other trials in doubt too."""


class Question(Message):
    """Makes a run wait until all that it has sent is judged, and perhaps for an answer."""

    about: Literal["nothing", "pruning", "value", "trials", "study_attributes"] = "nothing"
    dimension: Dimension | None = None


@dataclass(frozen=True)
class Link:
    report: Callable[[Report], None]
    note: Callable[[Note], None]
    ask: Callable[[Question], Any]
    stopping: Callable[[], bool]
    output: Callable[[bytes], object]

    def send(self, reports: Iterator[Report]) -> None:
        with closing(cast(Generator[Report, None, None], reports)):
            for report in reports:
                self.report(report)
                if self.stopping():
                    raise Stopped


def warning_subject(warning: str) -> str:
    """Returns a warning without its example, which follows a colon, so that repeats are seen."""
    return warning.partition(": ")[0]


class Runner(Task):
    driven_by: ClassVar[Literal["controller", "caller", "workers"]] = "controller"
    """Any controller, only the process that holds the trainer's code, or outside workers."""

    identity: dict[str, str] = {}  # noqa: RUF012
    """A digest of each part of the user's trainer, of which the study keeps no copy."""
    counts_steps: bool = False
    """Whether its reports give their step, and are averaged into spans of steps."""

    def train(self, work: Assignment, checkpoint: str | None, link: Link) -> None:
        """Trains from the `checkpoint` of an earlier report. Raises `Stopped` if asked to stop."""
        raise NotImplementedError

    def warm_up(self) -> None:
        """Loads libraries in a worker, before the run's time starts to count."""

    def as_it_is_now(self) -> Self:
        """Returns it with the `identity` that its trainer would have if it started now."""
        return self

    def without_outputs(self) -> Self:
        """Returns it without the files that have changed and are no code."""
        return self

    def changes_since(self, earlier: "Runner") -> list[str]:
        """Names the parts of its trainer that differ from the `earlier` one's."""
        return []

    @property
    def resumes(self) -> bool | None:
        """Says whether a run can go on from its last report, or None if that has to be seen."""
        return None

    @property
    def patience(self) -> int:
        """Says how many times `budget.epoch_time` may pass without a report."""
        return 1

    @property
    def keeps_files(self) -> bool:
        """Says whether what its runs save reaches the home."""
        return True

    @property
    def secrets(self) -> tuple[str, ...]:
        """Lists the words that only an admin may see, wherever they are quoted."""
        return ()

    @property
    def sets_own_epochs(self) -> bool:
        return False

    @property
    def how_to_report(self) -> str:
        return 'after each it must print a line such as {"epoch": 1, "score": 0.5}'

    def switches(self, space: Space) -> list[str]:
        """Names the dimensions whose empty choice stands for leaving an argument out."""
        return []

    def export(
        self, seeds: Sequence[Path], manifest: Manifest, folder: Path
    ) -> Mapping[str, bytes | Path]:
        """Names the files of a policy. `seeds` are its checkpoints, or its trainer's own folder."""
        (saved,) = seeds
        return files_within(saved)


class BuiltIn(Runner):
    """Trains one of our agents on a problem."""

    kind: str = "built-in"
    problem: Problem

    @property
    def resumes(self) -> bool:
        return True

    def train(self, work: Assignment, checkpoint: str | None, link: Link) -> None:
        train = resolve_name("trials.rl.training:train")
        link.send(train(work, checkpoint, link.stopping, link.output))

    def export(self, seeds: Sequence[Path], manifest: Manifest, folder: Path) -> dict[str, bytes]:
        own = self.problem.manifest_fields(manifest.params, folder, tested=bool(manifest.result))
        fields = manifest.model_dump() | dict.fromkeys(problem_types()) | own
        return export_files(seeds, Manifest(**fields))


def runner_of(task: Task) -> Runner:
    if isinstance(task, Problem):
        return BuiltIn(problem=task)
    return task if isinstance(task, Runner) else Runner(kind=task.kind)
