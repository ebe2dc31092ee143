"""Registers the task that outside workers train."""

from typing import Literal

from trials.fields import Direction
from trials.tasks.kind import Kind, Pinned, Task, TaskSpec
from trials.tasks.market.dimensions import DIMENSIONS, TRAITS
from trials.tasks.origin import Origin


class ExternalSpec(TaskSpec):
    """Outside workers ask for trials, report on them and tell their scores."""

    kind: Literal["external"] = "external"
    direction: Direction = "maximize"

    def pin(self, origin: Origin) -> Pinned:
        return Pinned(Task(kind=self.kind))


kinds = [
    Kind(
        "external",
        ExternalSpec,
        Task,
        "market",
        DIMENSIONS,
        TRAITS,
        # A worker's lease lasts this long, and nothing else would notice its death.
        budget={"epoch_time": 300},
        ask_and_tell=True,
        title="Your own workers, by ask and tell",
        tells_score=True,
    )
]
