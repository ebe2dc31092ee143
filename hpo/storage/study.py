"""Defines a study as the service stores it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from hpo.config.plan import Plan
from hpo.schemas.access import ADMIN_NAME
from hpo.schemas.documents import (
    Best,
    Failure,
    Result,
    Stage,
    StudyDocument,
    StudyState,
    TrialCounts,
)
from hpo.schemas.run import Role
from trials.common.contract import Epoch, Metrics

_UNATTENDED = (
    "Nothing is training it: its controller has stalled or died. It goes on from its checkpoints "
    "when `hpo serve` or `hpo run` takes it up, and its budget waits meanwhile."
)


class Leader(BaseModel):
    """Holds the best search trial, with the rank that another trial must beat to replace it."""

    best: Best
    rank: tuple[bool, float, float]
    epoch: Epoch | None

    @property
    def described(self) -> Best:
        return self.best.model_copy(update={"active": self.rank[0], "complete": self.rank[1] > 0})


class Progress(BaseModel, ser_json_inf_nan="constants"):
    """Holds a study's running totals, updated as trials end so that no request reads them all."""

    counts: TrialCounts = TrialCounts()
    leader: Leader | None = None
    failures: list[Failure] = []
    tries: int = 0
    """It counts the search's scored epochs, each of which was a chance to be lucky."""
    retried_from: int = 0
    """It is the number of the first trial since the study was last resumed after failing."""
    policy: tuple[Role, int] | None = None
    """It is the role and number of the trial whose checkpoint is the result's policy."""
    pooled: list[int] = []
    """These are the numbers of further trials of that role, which act together with it."""
    test: int | None = None
    """It is the number of the test that gave the result."""
    clock: float | None = None
    """It is when the study's `seconds` were last updated, if outside workers drive the study."""
    latest: int | None = None
    """It is the number of the search trial that was last started, or brought back."""
    set_aside: int = 0
    """So many of the running trials wait at a checkpoint."""
    resumes: bool | None = None
    """It says whether a trainer command goes on from its checkpoints, once that has been seen."""
    further_from: int | None = None
    """Once the winner is fixed, it is the number of the first rerun that had no say in that."""
    files_removed: bool = False
    front: dict[int, Metrics] = {}
    """It maps each trial on the front to its objectives, the best on the first one leading."""
    warnings: dict[str, str] = {}
    """It maps the subject of each warning about reports to its first example."""
    counts_from_zero: bool = False
    refused: bool = False
    """It is true if the study failed because its trainer is misused."""
    restoring: tuple[StudyState, str | None] | None = None
    """While a damaged policy is trained again, these are the state and message to go back to."""


@dataclass
class Study:
    name: str
    written: dict[str, Any]
    plan: Plan
    uid: str
    """It names the study's folder, so that no user's text becomes a path."""
    state: StudyState = "queued"
    stage: Stage = "search"
    progress: Progress = field(default_factory=Progress)
    result: Result | None = None
    error: str | None = None
    message: str | None = None
    seconds: float = 0.0
    extensions: int = 0
    sweep_id: int | None = None
    id: int = 0
    optuna_id: int = 0
    created: float = 0.0
    events: int = 0
    owner: str = ADMIN_NAME
    unattended: bool = False
    """It is true if, when the study was read, its controller had let its lease run out."""

    @property
    def policy_trial(self) -> tuple[Role, int] | None:
        """Returns the role and number of the trial whose checkpoint is the study's policy.

        Before there is a result, or without finalists, that is the best search trial.
        """
        leader = self.progress.leader
        return self.progress.policy or (("search", leader.best.number) if leader else None)

    @property
    def policy_trials(self) -> list[tuple[Role, int]]:
        """Returns `policy_trial`, and any whose checkpoints act together with it."""
        if not (first := self.policy_trial):
            return []
        return [first, *((first[0], number) for number in self.progress.pooled)]

    def finish(self, message: str | None = None) -> None:
        self.state, self.stage, self.message = "finished", "done", message

    def fail(self, error: str) -> None:
        """Marks the study as failed. It keeps its stage, and goes on from there if resumed."""
        self.state, self.error, self.message = "failed", error, None

    def document(self) -> StudyDocument:
        progress, several = self.progress, self.plan.objectives.several
        settings = self.plan.spec.model_dump(mode="json")
        if self.plan.spec.budget.time is None:
            settings["budget"]["trials"] = self.plan.trials
        return StudyDocument(
            name=self.name,
            state=self.state,
            stage=self.stage,
            spec=self.written,
            settings=settings,
            trials=progress.counts.model_copy(),
            set_aside=progress.set_aside,
            best=progress.leader.described if progress.leader else None,
            front=list(progress.front) if several else None,
            front_values=list(progress.front.values()) if several else None,
            failures=progress.failures,
            warnings=[*self.plan.warnings, *progress.warnings.values()],
            result=self.result,
            error=self.error,
            message=_UNATTENDED if self.unattended else self.message,
            owner=self.owner,
            data=self.plan.task.summary,
            seconds=round(self.seconds, 1),
            created=iso_time(self.created),
            last_event=self.events,
        )


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
