"""Registers the task that outside workers train."""

from typing import Literal

from trials.common.fields import Direction
from trials.common.origin import Origin
from trials.common.task import Kind, Snapshot, Task, TaskSpec
from trials.market.env.dimensions import DIMENSIONS, TRAITS


class ExternalSpec(TaskSpec):
    """Outside workers ask for trials, report on them and tell their scores."""

    kind: Literal["external"] = "external"
    direction: Direction = "maximize"

    def pin(self, origin: Origin) -> Snapshot:
        return Snapshot(Task(kind=self.kind))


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
