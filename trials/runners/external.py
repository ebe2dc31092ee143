"""Registers the task whose trainer stays with workers outside the service."""

from typing import Literal, Self

from pydantic import Field

from trials.common.contract import Message
from trials.common.errors import InputError
from trials.common.fields import Direction
from trials.common.objectives import Objectives
from trials.common.origin import Origin
from trials.common.space import Space
from trials.common.task import Kind, Snapshot, TaskSpec
from trials.runners.command.placeholders import is_switch
from trials.runners.command.runner import require_score_group, unmatched
from trials.runners.command.spec import ScorePattern, counts_steps
from trials.runners.function.fingerprints import WHOLE
from trials.runners.runner import Runner

_LEASE_SECONDS = 300
# With the usual lease, a trainer may be silent for as long as it could on the service's machine.
_SILENT_LEASES = {"command": 3_600 // _LEASE_SECONDS, "function": 86_400 // _LEASE_SECONDS}


class ExternalSpec(TaskSpec):
    """Outside workers train its runs: `hpo worker`, `hpo.work`, or programs that ask and tell."""

    kind: Literal["external"] = "external"
    direction: Direction = Field("maximize", description="Which way the score is better.")
    score_pattern: ScorePattern = None
    suggests: bool = Field(
        False,
        description="Whether an Optuna objective defines the space. It does if none is given.",
    )

    @property
    def declares_space(self) -> bool:
        return self.suggests

    def without_space(self, has_objectives: bool) -> Self:
        # Optuna minimises by default, and we maximise.
        if not (has_objectives or "direction" in self.model_fields_set):
            raise InputError(
                "space is empty and agent is 'none', so there is nothing to search. List the "
                "dimensions under space or, for an Optuna objective that `hpo.work` runs, set "
                "task.direction to minimize or maximize."
            )
        return self.model_copy(update={"suggests": True})


class Trainer(Message):
    """Describes what a worker runs. It holds digests, and no code."""

    form: Literal["command", "function"]
    identity: dict[str, str]
    sets_own_epochs: bool
    outputs: tuple[str, ...] = ()
    """The parts that it has found its own first run to rewrite."""


class Outside(Runner):
    driven_by = "workers"
    kind: str = "external"
    score_pattern: str | None = None
    form: Literal["command", "function"] | None = None
    """What `hpo worker` or `hpo.work` runs, once one has joined."""
    own_epochs: bool = False

    def running(self, trainer: Trainer) -> Self:
        own = {"form": trainer.form, "own_epochs": trainer.sets_own_epochs}
        return self.model_copy(update=own | {"identity": trainer.identity})

    def changes_since(self, earlier: Runner) -> list[str]:
        if not (self.form and isinstance(earlier, Outside) and earlier.form):
            return []
        if self.form != earlier.form:
            return [f"the trainer (a {earlier.form} then, and a {self.form} now)"]
        # A file that only one side lists is the trainer's output, or named by one that changed.
        changed = [n for n, was in earlier.identity.items() if self.identity.get(n, was) != was]
        if self.form == "function" and WHOLE not in changed:
            return []
        return [name for name in changed if name != WHOLE] or changed

    @property
    def resumes(self) -> bool:
        return False

    @property
    def patience(self) -> int:
        return _SILENT_LEASES.get(self.form or "", 1)

    @property
    def keeps_files(self) -> bool:
        return self.form is not None

    @property
    def sets_own_epochs(self) -> bool:
        return self.own_epochs

    @property
    def how_to_report(self) -> str:
        return unmatched(self.score_pattern) or super().how_to_report

    def switches(self, space: Space) -> list[str]:
        return [each.name for each in space.dimensions if is_switch(each)]

    def check(self, space: Space, objectives: Objectives, *, in_request: bool) -> list[str]:
        if self.score_pattern is not None:
            require_score_group(self.score_pattern, objectives)
        return []


def take_snapshot(spec: ExternalSpec, origin: Origin) -> Snapshot:
    pattern = spec.score_pattern
    return Snapshot(Outside(score_pattern=pattern, counts_steps=counts_steps(pattern)))


_TITLE, _BUDGET = "Your own workers, on other machines", {"epoch_time": _LEASE_SECONDS}
kinds = [Kind("external", ExternalSpec, Outside, f"{__name__}:take_snapshot", _TITLE, _BUDGET)]
