"""Defines a trial as the service stores it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from trials.common.contract import Epoch, Metrics, Params, ScoreRule
from trials.common.errors import printable
from trials.common.objectives import Objectives, mean

State: TypeAlias = Literal["running", "complete", "pruned", "failed"]
Role: TypeAlias = Literal["search", "finalist", "refit", "test"]
PruneReason: TypeAlias = Literal[
    "outperformed", "inactive", "too_slow", "budget", "cancelled", "lost"
]
FailReason: TypeAlias = Literal[
    "non_finite",
    "dead_gradient",
    "diverged",
    "support_saturated",
    "collapsed",
    "out_of_memory",
    "crashed",
    "hung",
]
Reason: TypeAlias = PruneReason | FailReason

_LONGEST_DETAIL = 1_000
_TAIL_PARTS = 10
_SCORE_ALONE = Objectives()


@dataclass(frozen=True)
class Ending:
    """Holds a decision to end a trial. Without a reason, the trial is complete."""

    reason: Reason | None = None
    detail: str | None = None

    @property
    def state(self) -> State:
        if self.reason is None:
            return "complete"
        return "failed" if self.reason in get_args(FailReason) else "pruned"


@dataclass
class Trial:
    number: int
    """It counts from 0 within the trial's role: search, finalist, refit or test."""
    params: Params
    seed: int
    role: Role = "search"
    extension: int = 0
    """It is the number of times that the study had been extended when the trial was made."""
    source: int | None = None
    """After the search, it is the number of the search trial whose parameters it uses."""
    state: State = "running"
    reason: Reason | None = None
    detail: str | None = None
    score: float | None = None
    epochs: list[Epoch] = field(default_factory=list)
    attempts: int = 0
    stalls: int = 0
    """It counts the attempts in a row that reached no new epoch."""
    seconds: float = 0.0
    device: str | None = None
    checkpoint: str | None = None
    lease_expires: float | None = None
    outcome: dict[str, Any] | None = None
    optuna_id: int | None = None
    refit: tuple[int, int] | None = None
    """For a refit, it says which of the task's refits it is, and which of the winner's seeds."""
    metrics: Metrics = field(default_factory=dict)
    """These are as of the epoch that counts, or else as first reported after it."""
    violation: float = 0.0
    told: bool = False
    """It is true if the trainer gave a score of its own at the end, apart from its epochs'."""
    warnings: list[str] = field(default_factory=list)
    user_attrs: dict[str, Any] = field(default_factory=dict)
    orphaned: int = 0
    """It counts the attempts in a row that lost their controller, apart from `stalls`."""
    controller: str | None = None
    """It is the mark of the controller that began the latest attempt, if that may still run."""
    folder: int = 0
    """It numbers the trial's folder of checkpoints, which changes if a trainer may still use it."""
    inherits: int | None = None
    """Until it has reported from a new folder, this is the number of the one to copy."""
    replayed: int | None = None
    """While a trainer goes over epochs that it had reached before, this is how far it has come."""
    restarts: int = 0
    """It counts the times that its trainer could not resume, since its last new epoch."""
    saved_bytes: int = 0
    """It is the size of all that a user's own trainer left in its folder, once it had finished."""
    worker: str | None = None
    """It names the token that last asked for it or reported on it, as an outside worker."""
    span: float = 1.0
    """Each epoch is the mean of so many of its trainer's reports, or of so many steps."""
    furthest: int = 0
    """It is the last epoch that any attempt reached, where a later one has dropped epochs."""
    recorded_by: int = 0
    """It is the attempt that reported last."""
    revision: int = 0
    """It counts the changes to what was already recorded, so that a cache can tell it is stale."""

    @property
    def last_epoch(self) -> int:
        return self.epochs[-1].epoch if self.epochs else 0

    @property
    def reached(self) -> int:
        return max(self.furthest, self.last_epoch)

    @property
    def resumes_after(self) -> int:
        return self.last_epoch if self.replayed is None else self.replayed

    @property
    def set_aside(self) -> bool:
        """Says whether the trial waits at a checkpoint, for the reason that `detail` gives."""
        return self.state == "running" and self.detail is not None

    @property
    def active(self) -> bool:
        return self.reason != "inactive" and (not self.epochs or any(e.active for e in self.epochs))

    @property
    def admissible(self) -> float:
        """Ranks before the score, as an epoch's does."""
        return self.active / (1 + self.violation)

    def figures(self, objectives: Objectives) -> Metrics:
        return self.metrics if self.score is None else objectives.figures(self.score, self.metrics)

    @property
    def usable(self) -> bool:
        """Says whether the trial has a score, and no sign that its configuration is broken."""
        return self.score is not None and self.state != "failed"

    @property
    def interrupted(self) -> bool:
        """Says whether the trial ended for a reason that says nothing about its configuration."""
        return self.reason in ("budget", "cancelled", "lost")

    def begin_attempt(self) -> None:
        self.attempts += 1
        self.stalls += 1

    def drop_superseded(self, epoch: int) -> bool:
        """Drops what earlier attempts reported from `epoch` on, if this attempt begins there.

        Those epochs describe another run's weights. It returns whether there were any.
        """
        first, self.recorded_by = self.recorded_by != self.attempts, self.attempts
        if not first or epoch > self.last_epoch:
            return False
        self.furthest, self.revision = self.reached, self.revision + 1
        self.epochs = [each for each in self.epochs if each.epoch < epoch]
        if not self.epochs:
            self.score, self.metrics = None, {}
        return True

    def regroup(self, epochs: Iterable[Epoch]) -> None:
        """Replaces its epochs, since its trainer's reports are now averaged in other spans."""
        self.epochs, self.furthest, self.revision = list(epochs), 0, self.revision + 1

    def record(
        self, epoch: Epoch, rule: ScoreRule, sign: int, objectives: Objectives = _SCORE_ALONE
    ) -> None:
        """Adds an epoch, replacing any earlier report of it, and updates the trial's score.

        `rule` says which epochs count. `sign` is -1 where lower is better.
        """
        if epoch.epoch > (self.reached if self.replayed is None else self.replayed):
            self.stalls = self.orphaned = 0
        if epoch.epoch > self.reached:
            self.restarts = 0
        if self.replayed is not None:
            self.replayed = epoch.epoch if epoch.epoch < self.reached else None
        if epoch.epoch > self.last_epoch:
            self.epochs.append(epoch)
        else:
            others = [each for each in self.epochs if each.epoch != epoch.epoch]
            self.epochs = sorted([*others, epoch], key=lambda each: each.epoch)
            self.revision += 1
        counted = counted_epoch(self.epochs, rule, sign)
        self.score, self.told = counted.score if counted else None, False
        self.metrics = metrics_at(self.epochs, (counted or epoch).epoch)
        if rule in ("tail", "mean"):
            self.metrics |= _mean_metrics(_averaged(self.epochs, rule), objectives.directions)
        self.violation = objectives.violation(self.figures(objectives))

    def tell(self, final: Epoch, objectives: Objectives) -> None:
        """Takes the trial's score from `final`, whatever its epochs scored."""
        self.score, self.told, self.revision = final.score, True, self.revision + 1
        self.metrics = metrics_at(self.epochs, self.last_epoch) | final.metrics
        self.violation = objectives.violation(self.figures(objectives))

    def end(self, ending: Ending) -> None:
        self.state, self.reason = ending.state, ending.reason
        self.detail = ending.detail and printable(ending.detail)[:_LONGEST_DETAIL]
        self.lease_expires = None
        if self.reason and self.inherits is not None:  # Its new folder may never have been filled.
            self.folder, self.inherits = self.inherits, None
        if self.state == "failed":
            self.score = None


def metrics_at(epochs: list[Epoch], number: int) -> Metrics:
    """Returns each metric's latest value by epoch `number`, or else its first one after that."""
    found: Metrics = {}
    for epoch in epochs:
        found = found | epoch.metrics if epoch.epoch <= number else epoch.metrics | found
    return found


def counted_epoch(epochs: list[Epoch], rule: ScoreRule, sign: int) -> Epoch | None:
    """Finds the epoch whose score is the trial's, or None if no score is finite.

    Where the best epoch counts, one that is active and within the constraints outranks the rest.
    Where several are averaged, it returns the last one with their mean as its score.
    """
    scored = [epoch for epoch in epochs if math.isfinite(epoch.score)]
    if not scored:
        return None
    if rule == "best":
        return max(scored, key=lambda epoch: (epoch.admissible, sign * epoch.score))
    if len(averaged := _averaged(scored, rule)) == 1:
        return scored[-1]
    return scored[-1].model_copy(update={"score": mean([each.score for each in averaged])})


def _averaged(epochs: list[Epoch], rule: ScoreRule) -> list[Epoch]:
    count = {"mean": len(epochs), "tail": len(epochs) // _TAIL_PARTS}.get(rule, 1)
    return epochs[-max(1, count) :]


def _mean_metrics(epochs: list[Epoch], names: Iterable[str]) -> Metrics:
    found = {name: [e.metrics[name] for e in epochs if name in e.metrics] for name in names}
    return {name: mean(values) for name, values in found.items() if len(values) > 1}
