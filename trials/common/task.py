"""Defines what a kind of task provides, and lists the kinds. Their records load no torch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import BeforeValidator, SerializeAsAny

from trials.common.contract import Epoch, Message, Report, ScoreRule, Training
from trials.common.fields import Section
from trials.common.objectives import Objectives
from trials.common.origin import Origin
from trials.common.plugins import Registry
from trials.common.space import Dimension, Space
from trials.market.data.segments import DataSummary
from trials.rl.agents.registry import AgentType, Preset
from trials.runners.runner import Link, send_reports

if TYPE_CHECKING:
    from trials.rl.export.folder import Manifest
    from trials.rl.work import Assignment

Stopping = Callable[[], bool]
Output = Callable[[bytes], object] | None
Upload = Callable[[Sequence[str], dict[str, Any]], dict[str, str]]
"""It takes patterns of files and how to read them, and returns each file's dataset by its symbol.

It uploads nothing unless every pattern matches a file.
"""


class Task(Message):
    """Holds a task as it was pinned at submission. The plan stores it, and workers receive it."""

    uses_agent: ClassVar[bool] = False
    orders_module: ClassVar[str | None] = None
    """Run as a program, it gives the orders of a schedule's champions."""

    kind: str
    content_hash: str | None = None
    """It changes with the task's data. It is None where that data cannot be seen."""
    code_hash: str | None = None
    """It changes with the user's own code, where the study keeps a copy of that."""
    summary: DataSummary | None = None
    identity: dict[str, str] = {}  # noqa: RUF012
    """It maps each part of a user's own trainer, of which the study keeps no copy, to a digest."""
    counts_steps: bool = False
    """It is true if its reports give their step, and are averaged into spans of steps."""

    def as_it_is_now(self) -> Self:
        """Returns the task with the `identity` that its trainer would have if it started now."""
        return self

    def without_outputs(self) -> Self:
        """Returns the task without the files that have changed and are no code."""
        return self

    def changes_since(self, earlier: "Task") -> list[str]:
        """Names the parts of its trainer that differ from those of the `earlier` task."""
        return []

    def lacking_traits(self) -> set[str]:
        """Names the traits of its kind that this task has turned out not to have."""
        return set()

    def idle_dimensions(self) -> dict[str, str]:
        """Names the dimensions that its terms leave without an effect, each with the reason."""
        return {}

    @property
    def resumes(self) -> bool | None:
        """Says whether a trial can go on from its last report, or None if that has to be seen."""
        return self.uses_agent

    def useful_steps(self, usual: int) -> float:
        """Returns the most steps that a long budget should buy, given the `usual` number."""
        return math.inf

    def own_seconds(self, training: Training) -> float:
        """Estimates the time that the task itself adds to a trial, beside the agent's."""
        return 0.0

    @property
    def secrets(self) -> tuple[str, ...]:
        """Lists the words that only an admin may see, wherever they are quoted."""
        return ()

    @property
    def refits(self) -> int:
        """Counts the times that the winner is trained afresh for the test, on each of its seeds."""
        return 0

    @property
    def pools_seeds(self) -> bool:
        """Says whether the policy is the winner's seeds together, each with its final weights."""
        return False

    def preset(self, agent: AgentType) -> Preset | None:
        """Returns defaults that suit its data better than those of its kind, if there are any."""
        return None

    def check_agent(self, agent: AgentType) -> None:
        """Raises `InputError` if the agent cannot learn it."""

    def test_seconds(self) -> float:
        """Estimates the time that its test takes."""
        return 6.0

    def inputs(self, folder: Path, *, test: bool) -> dict[str, Path]:
        """Names the files that a trial or the test reads. The study's own are in `folder`."""
        return {}

    def damaged_inputs(self, folder: Path) -> list[Path]:
        """Lists those of the study's own inputs that are missing or damaged."""
        inputs = self.inputs(folder, test=True).values()
        return [path for path in inputs if path.is_relative_to(folder) and not path.exists()]

    def warm_up(self) -> None:
        """Loads libraries in a worker, before the trial's time starts to count."""

    def run(
        self, work: "Assignment", checkpoint: str | None, stopping: Stopping, output: Output
    ) -> Iterator[Report]:
        """Trains in a worker, as `trials.run` describes."""
        raise NotImplementedError

    def train(self, work: "Assignment", checkpoint: str | None, link: Link) -> None:
        """Trains for a controller. A task with more to say than its reports overrides this."""
        send_reports(self.run(work, checkpoint, link.stopping, link.output), link)

    @property
    def sets_own_epochs(self) -> bool:
        """Says whether the trainer is never told how many epochs to run."""
        return False

    def switches(self, space: Space) -> list[str]:
        """Names the dimensions whose empty choice stands for leaving an argument out."""
        return []

    @property
    def how_to_report(self) -> str:
        return 'after each it must print a line such as {"epoch": 1, "score": 0.5}'

    def check(self, space: Space, objectives: Objectives, *, in_request: bool) -> list[str]:
        """Raises `InputError` if it cannot serve this search. Otherwise it returns any warnings."""
        return []

    def inactivity(self, epochs: list[Epoch]) -> str:
        """Says why none of these epochs was active."""
        return "its policy did too little to be ranked"

    def repeatable(self, written: dict[str, Any], folder: Path) -> dict[str, Any]:
        """Changes the `task` of a study file so that it gives this task from any folder."""
        return written

    def export(
        self, seeds: Sequence[Path], manifest: "Manifest", folder: Path
    ) -> Mapping[str, bytes | Path]:
        """Names the files of a policy. `seeds` are its checkpoints, or its trainer's own folder."""
        (saved,) = seeds
        # A link that leads out of the folder would hand a caller any file of the service's.
        return {
            str(path.relative_to(saved)): path
            for path in sorted(saved.rglob("*"))
            if path.is_file() and path.resolve().is_relative_to(saved.resolve())
        }


NO_SNAPSHOT = Task(kind="unpinned")
"""A plan holds this until its task is pinned, and for good if its inputs could not be read."""


class Snapshot(NamedTuple):
    task: Task
    writers: Mapping[str, Callable[[Path], None]] = {}
    """Each writes the input of its name, for the study to keep."""
    settled: Mapping[str, Any] = {}
    """These are keys of the study file's `task` whose defaults followed from the data."""
    continues: Callable[[Task], bool] = lambda earlier: False
    """It says whether the data is that of an earlier task, with only later bars added."""


class TaskSpec(Section):
    """Describes the `task` of a study file."""

    kind: str

    @property
    def declares_space(self) -> bool:
        """Says whether the trials themselves name the dimensions, as they run."""
        return False

    def pin(self, origin: Origin) -> Snapshot:
        """Reads and checks all that the task names, so that no later change can affect it."""
        raise NotImplementedError

    def uploaded(self, written: dict[str, Any], upload: Upload) -> dict[str, Any]:
        """Returns the `task` that a client should send, with datasets in place of its files."""
        return written


@dataclass(frozen=True)
class Kind:
    name: str
    spec: type[TaskSpec]
    task: type[Task]
    preset: str = ""
    """It names the agents' defaults that suit this kind."""
    dimensions: tuple[Dimension, ...] = ()
    traits: Mapping[str, str] = field(default_factory=dict)
    """It maps each trait that a dimension may need to a description of a task that has it."""
    budget: Mapping[str, float] = field(default_factory=dict)
    """These replace the defaults of a study's budget."""
    ask_and_tell: bool = False
    """If it is true, outside workers train the trials, with no controller, finalists or policy."""
    tells_score: bool = False
    """If it is true, a trial ends with a score of its own, which need not be that of any epoch."""
    needs_caller: bool = False
    """If it is true, only a process that holds the trainer's code can drive the study."""
    title: str = ""
    """The launch form calls it this, or else by its name."""
    rare_dimensions: tuple[Dimension, ...] = ()
    """These need a trait that its usual task lacks, so only its `widest_space` has them."""

    @property
    def uses_agent(self) -> bool:
        return self.task.uses_agent

    @property
    def score(self) -> ScoreRule:
        """Returns the default rule. Only a built-in agent's best epoch is sure to be saved."""
        return "best" if self.uses_agent else "tail"

    def space(self, agent: AgentType, preset: Preset | None = None) -> Space:
        preset = preset or agent.presets.get(self.preset, Preset())
        return agent.space(preset, self.dimensions).on(*self.traits)

    def widest_space(self, agent: AgentType, preset: Preset | None = None) -> Space:
        wider = replace(self, dimensions=(*self.dimensions, *self.rare_dimensions))
        return wider.space(agent, preset)

    def training(self, agent: AgentType | None) -> Training:
        presets = agent.presets if agent and self.uses_agent else {}
        return presets.get(self.preset, Preset()).training


KINDS = Registry[Kind](
    "kinds",
    *("trials.market.problem", "trials.gym.problem", "trials.runners.command.runner"),
    *("trials.runners.function.runner", "trials.runners.ask_tell"),
)


def _by_tag(task: Any) -> Any:
    if isinstance(task, dict) and task["kind"] != NO_SNAPSHOT.kind:
        return KINDS[task["kind"]].task.model_validate(task)
    return task


TaggedTask = Annotated[SerializeAsAny[Task], BeforeValidator(_by_tag)]
