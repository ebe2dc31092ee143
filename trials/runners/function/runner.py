"""Registers the task that `hpo.tune` makes of a Python function."""

from typing import Literal

from pydantic import Field

from trials.common.errors import InputError
from trials.common.fields import Direction
from trials.common.origin import Origin
from trials.common.task import Kind, Snapshot, TaskSpec
from trials.rl.work import Assignment
from trials.runners.function.fingerprints import WHOLE
from trials.runners.runner import Link, Runner


class FunctionSpec(TaskSpec):
    """Stands for a function of the caller of `hpo.tune`. No file or request can name one."""

    kind: Literal["function"] = "function"
    direction: Direction = "maximize"
    suggests: bool = Field(False, description="Whether its `suggest_*` calls define the space.")
    directed: bool = Field(True, description="Whether the caller said which way is better.")

    @property
    def declares_space(self) -> bool:
        return self.suggests


def take_snapshot(spec: FunctionSpec, origin: Origin) -> Snapshot:
    if origin.function is None:
        raise InputError(
            "task.kind is 'function', but a file or a request cannot carry code. Call "
            "hpo.tune(function) in Python, or use task.kind 'command'."
        )
    own = spec.model_dump(include={"suggests", "directed"})
    fingerprint, parts = origin.function
    return Snapshot(Function(fingerprint=fingerprint, identity=parts, **own))


class Function(Runner):
    driven_by = "caller"
    kind: str = "function"
    fingerprint: str
    suggests: bool
    directed: bool

    @property
    def sets_own_epochs(self) -> bool:
        return self.suggests

    def changes_since(self, earlier: Runner) -> list[str]:
        if not earlier.identity:  # Only its code was recorded.
            return [WHOLE] * (getattr(earlier, "fingerprint", None) != self.fingerprint)
        if earlier.identity[WHOLE] == self.identity[WHOLE]:
            return []
        before, after = earlier.identity, self.identity
        changed = [name for name in before | after if before.get(name) != after.get(name)]
        shared = [name for name in changed if name in before.keys() & after.keys() - {WHOLE}]
        return shared or [name for name in changed if name != WHOLE] or [WHOLE]

    def warm_up(self) -> None:
        from trials.runners.function.calling import warm_up

        warm_up()

    def train(self, work: Assignment, checkpoint: str | None, link: Link) -> None:
        from trials.runners.function.calling import call

        call(work, link, suggests=self.suggests, directed=self.directed)

    def repeatable(self, written: dict[str, object], folder: object) -> dict[str, object]:
        raise InputError(
            "A function's trial has no study file. To repeat it, call hpo.tune under another "
            "name, with its parameters in search={'enqueue': [...]}."
        )


_BUDGET = {"epoch_time": 86_400}  # Many functions report nothing until they return.
kinds = [Kind("function", FunctionSpec, Function, f"{__name__}:take_snapshot", budget=_BUDGET)]
