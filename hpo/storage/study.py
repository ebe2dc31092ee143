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
from hpo.schemas.run import Key, Run
from trials.common.contract import Epoch, Metrics
from trials.runners.runner import Enqueued

_UNATTENDED = (
    "Nothing is training it: its controller has stalled or died. It goes on from its checkpoints "
    "when `hpo serve` or `hpo run` takes it up, and its budget waits meanwhile."
)


class Leader(BaseModel):
    """Holds the best search trial, with the rank that another trial must beat to replace it."""

    best: Best
    rank: tuple[bool, float, float]
    epoch: Epoch | None
    policy: list[Key] = []
    """The runs that hold its policy, if it has several runs."""

    @property
    def runs(self) -> list[Key]:
        return self.policy or [("search", self.best.number)]

    @property
    def described(self) -> Best:
        return self.best.model_copy(update={"active": self.rank[0], "complete": self.rank[1] > 0})


class Progress(BaseModel, ser_json_inf_nan="constants"):
    """Holds a study's running totals, updated as trials end so that no request reads them all."""

    counts: TrialCounts = TrialCounts()
    leader: Leader | None = None
    failures: list[Failure] = []
    tries: int = 0
    """The search's scored epochs, each of which was a chance to be lucky."""
    retried_from: int = 0
    """The number of the first trial since the study was last resumed after failing."""
    policy: list[Key] = []
    seed_policies: list[Key] = []
    """A retraining keeps these too: the policy of each of the winner's seeds."""
    order: list[int] = []
    """The order in which a suite is trained, once trials have shown which members tell most."""
    member_seconds: list[float] = []
    """How long a run took in each member of a suite, in the first complete trials."""
    retrained: bool = False
    """Whether a run of a retraining has scored. Its trials do so only at its end."""
    test: int | None = None
    clock: float | None = None
    """When the study's `seconds` were last updated, if outside workers drive the study."""
    attended: bool = False
    """Whether that clock is running."""
    awaited: dict[int, float] = {}
    """The runs whose files an outside worker has yet to send, each with the end of its lease."""
    paused: int = 0
    cancelled: int = 0
    resumes: bool | None = None
    """Whether a trainer command goes on from its checkpoints, once that has been seen."""
    ignores_seed: bool = False
    """Whether a user's trainer repeated a trial's scores on another seed."""
    further_from: int | None = None
    """Once the winner is fixed, the number of the first rerun that had no say in that."""
    files_removed: bool = False
    front: dict[int, Metrics] = {}
    """The objectives of each trial on the front, the best on the first one leading."""
    warnings: dict[str, str] = {}
    """The first example of each subject of a warning about reports."""
    counts_from_zero: bool = False
    stopped: bool = False
    """Whether the sampler or the objective has ended the search."""
    enqueued: list[Enqueued] = []
    user_attrs: dict[str, Any] = {}
    system_attrs: dict[str, Any] = {}
    random_states: str = "{}"
    """The states of the sampler's random generators, as JSON."""
    refused: bool = False
    """Whether the study failed because its trainer is misused."""
    restoring: tuple[StudyState, str | None] | None = None
    """While a damaged policy is trained again, the state and message to go back to."""


@dataclass
class Study:
    name: str
    written: dict[str, Any]
    plan: Plan
    uid: str
    """The name of the study's folder, so that no user's text becomes a path."""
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
    """True if, when the study was read, its controller had let its lease run out."""

    @property
    def has_scored(self) -> bool:
        return bool(self.progress.leader) or self.progress.retrained

    @property
    def policy_runs(self) -> list[Key]:
        """Lists the runs whose checkpoints are the policy: until there is a result, the leader."""
        leader = self.progress.leader
        return self.progress.policy or (leader.runs if leader else [])

    @property
    def exported_runs(self) -> list[Key]:
        return list(dict.fromkeys([*self.policy_runs, *self.progress.seed_policies]))

    @property
    def kept_runs(self) -> set[Key]:
        """Adds the run that may become the policy after an extension."""
        leader = self.progress.leader
        return {*self.exported_runs, *(leader.runs if leader else ())}

    @property
    def user_attrs(self) -> dict[str, Any]:
        """Returns the attributes of its Optuna study."""
        return self.progress.user_attrs | ({"winner": self.result.trial} if self.result else {})

    def finish_with(self, policy: list[Run]) -> None:
        self.progress.policy = [key for run in policy for key in run.policy_keys]
        self.finish()

    def keep_result(self) -> None:
        self.finish(
            "The extension finished no new trial or no rerun, so the earlier result stands. If it "
            "ran out of time, raise budget.time."
        )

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
            set_aside=progress.paused,
            cancelled=progress.cancelled,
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
