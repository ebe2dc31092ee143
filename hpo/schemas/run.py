"""Defines a run, which is one training of a trial's configuration, and what may become of it."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from hpo.schemas.limits import MAX_TRIALS
from trials.common.contract import Epoch, Metrics, Params, Report, ScoreRule
from trials.common.errors import printable
from trials.common.objectives import Objectives, averaged_count, joined_score, mean

State: TypeAlias = Literal["running", "paused", "complete", "pruned", "failed"]
Role: TypeAlias = Literal["search", "finalist", "refit", "test", "repair", "seed_check", "part"]
Key: TypeAlias = tuple[Role, int]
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
UNFINISHED = ("running", "paused")
_NUMBERED: tuple[Role, ...] = (
    "search",
    "finalist",
    "seed_check",
    "part",
    "repair",
    "refit",
    "test",
)


def number_of(key: Key) -> int:
    """Returns a number that no other run of the study has, however far the study is extended."""
    return _NUMBERED.index(key[0]) * MAX_TRIALS + key[1]


def key_of(number: int) -> Key:
    place, own = divmod(number, MAX_TRIALS)
    return (_NUMBERED[place], own) if place < len(_NUMBERED) else ("search", number)


@dataclass(frozen=True)
class Continue:
    """Lets a run go on."""


@dataclass(frozen=True)
class Pause:
    """Has a run wait at its checkpoint."""

    evidence: str


@dataclass(frozen=True)
class Stop:
    """Ends a run. Without a reason, it is complete."""

    reason: Reason | None = None
    evidence: str | None = None


Decision: TypeAlias = Continue | Pause | Stop


@dataclass(frozen=True)
class Scoring:
    """Says how a study's runs are scored and compared."""

    rule: ScoreRule = "best"
    objectives: Objectives = Objectives()  # noqa: RUF009
    epochs: int = 1
    span: float = 1.0

    @property
    def sign(self) -> int:
        """Returns 1 or -1, whichever multiplies a score so that higher is better."""
        return self.objectives.signs[self.objectives.first]

    def counted(self, epochs: list[Epoch]) -> Epoch | None:
        """Finds the epoch whose score is the run's, or None if no score is finite.

        Where the best epoch counts, one that is active and feasible outranks the rest. Where
        several are averaged, it returns the last one with their mean as its score.
        """
        if not (scored := [epoch for epoch in epochs if math.isfinite(epoch.score)]):
            return None
        if self.rule == "best":
            return max(scored, key=self.objectives.rank)
        if len(averaged := _averaged(scored, self.rule)) == 1:
            return scored[-1]
        return scored[-1].model_copy(update={"score": mean([each.score for each in averaged])})


@dataclass
class Attempts:
    """Holds what a run needs to go on after it has lost its worker."""

    count: int = 0
    stalls: int = 0
    """Attempts in a row that reached no new epoch."""
    orphaned: int = 0
    """Attempts in a row that lost their controller, apart from `stalls`."""
    restarts: int = 0
    """Times that the trainer could not resume, since its last new epoch."""
    recorded_by: int = 0
    furthest: int = 0
    """The last epoch that any attempt reached, where a later one has dropped epochs."""
    replayed: int | None = None
    """How far a trainer has come, while it goes over epochs that it had reached before."""
    controller: str | None = None
    """The mark of the controller or `hpo worker` that began the latest attempt, if that may run."""
    worker: str | None = None
    """The token of the outside worker that last held it."""
    lease_expires: float | None = None
    heard: int = 0
    """How many updates its `hpo worker` has sent in this attempt, so that none counts twice."""
    checkpoint: str | None = None
    folder: int = 0
    """The number of its folder of checkpoints, which changes if a trainer may still use it."""
    inherits: int | None = None
    """The folder to copy, until it has reported from a new one."""
    saved_bytes: int = 0

    def begin(self) -> None:
        self.count, self.stalls = self.count + 1, self.stalls + 1


@dataclass
class Part:
    """Stands for one of the runs behind a score: one environment, on one of its seeds."""

    env: int
    repeat: int
    seed: int
    key: Key | None = None
    """Its run, once that has begun."""
    score: float | None = None
    """It has one once that run is complete."""
    metrics: Metrics = field(default_factory=dict)
    seconds: float = 0.0
    name: str | None = None
    """Its environment's, in a suite."""
    cost: float = 1.0
    """How long it is expected to take, beside the other parts."""


def joined(parts: Iterable[Part]) -> float:
    """Averages each environment's seeds, and joins the environments."""
    by_env: dict[int, list[float]] = {}
    for part in parts:
        assert part.score is not None
        by_env.setdefault(part.env, []).append(part.score)
    # This mean is exact, so that a trainer which ignores its seed is seen to repeat itself.
    return joined_score([statistics.mean(scores) for scores in by_env.values()])


@dataclass
class Run:
    role: Role
    number: int
    """Counts from 0 within its role."""
    trial: int
    """The number of the search trial whose configuration it trains."""
    params: Params
    seed: int
    extension: int = 0
    """How often the study had been extended when the run was made."""
    refit: tuple[int, int] | None = None
    """Which of the problem's refits it trains on, and which of the winner's seeds it is."""
    repairs: Key | None = None
    """The run whose lost files it makes again."""
    env: int = 0
    """Which member of a suite it trains on."""
    parts: list[Part] = field(default_factory=list)
    """Where its score needs several runs, all of them in their order. It is the first itself."""
    released: int = 0
    """So many of those may begin."""
    parent: Key | None = None
    """The run that it is a further part of."""
    state: State = "running"
    reason: Reason | None = None
    detail: str | None = None
    score: float | None = None
    final: bool = False
    """Whether the trainer gave that score at its end, apart from its epochs'."""
    metrics: Metrics = field(default_factory=dict)
    violation: float = 0.0
    epochs: list[Epoch] = field(default_factory=list)
    span: float = 1.0
    """Each epoch is the mean of so many of its trainer's reports, or of so many steps."""
    seconds: float = 0.0
    device: str | None = None
    warnings: list[str] = field(default_factory=list)
    outcome: dict[str, Any] | None = None
    attempts: Attempts = field(default_factory=Attempts)
    optuna_id: int | None = None
    user_attrs: dict[str, Any] = field(default_factory=dict)
    system_attrs: dict[str, Any] = field(default_factory=dict)
    distributions: dict[str, str] = field(default_factory=dict)
    """The ranges that an objective asked for, as Optuna's JSON."""

    @property
    def key(self) -> Key:
        return self.role, self.number

    @property
    def serves(self) -> Role:
        """Returns its role or, for a further part, that of the run whose score it is part of."""
        return (self.parent or self.key)[0]

    @property
    def ended(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def trains(self) -> bool:
        """Says whether it needs a worker. One that is running may only be waiting for its parts."""
        own = not self.parts or (self.parts[0].key == self.key and self.parts[0].score is None)
        return self.state == "running" and own

    @property
    def scored_parts(self) -> list[Part]:
        return [each for each in self.parts if each.score is not None]

    @property
    def keys(self) -> list[Key]:
        """Lists the runs behind its score that have begun."""
        return [each.key for each in self.parts if each.key] or [self.key]

    @property
    def policy_keys(self) -> list[Key]:
        """Lists the runs that hold its policy: its first in each environment, in written order."""
        first = {each.env: each.key for each in reversed(self.scored_parts) if each.key}
        return [first[env] for env in sorted(first)] or [self.key]

    @property
    def total_seconds(self) -> float:
        return self.seconds + sum(each.seconds for each in self.parts if each.key != self.key)

    @property
    def last_epoch(self) -> int:
        return self.epochs[-1].epoch if self.epochs else 0

    @property
    def reached(self) -> int:
        return max(self.attempts.furthest, self.last_epoch)

    @property
    def resumes_after(self) -> int:
        return self.last_epoch if self.attempts.replayed is None else self.attempts.replayed

    @property
    def active(self) -> bool:
        return self.reason != "inactive" and (not self.epochs or any(e.active for e in self.epochs))

    @property
    def admissible(self) -> float:
        """Ranks before the score, as an epoch's does."""
        return self.active / (1 + self.violation)

    @property
    def usable(self) -> bool:
        """Says whether it has a score, and no sign that its configuration is broken."""
        return self.score is not None and self.state != "failed"

    @property
    def interrupted(self) -> bool:
        """Says whether it ended for a reason that says nothing about its configuration."""
        return self.reason in ("budget", "cancelled", "lost")

    @property
    def whole(self) -> bool:
        return self.usable and not self.interrupted

    def figures(self, objectives: Objectives) -> Metrics:
        return self.metrics if self.score is None else objectives.figures(self.score, self.metrics)

    def full_seconds(self, epochs: int) -> float:
        """Returns the seconds that it took, or would take with all its parts and so many epochs."""
        cost = sum(each.cost for each in self.parts)
        if done := self.scored_parts:
            return cost * sum(each.seconds for each in done) / sum(each.cost for each in done)
        share = 1 if self.state == "complete" else max(1, epochs / max(1, self.last_epoch))
        return self.seconds * share * (cost / self.parts[0].cost if self.parts else 1)

    def account_for(self, report: Report) -> None:
        """Takes a report's checkpoint and time. Epochs that had to be repeated cost it nothing."""
        attempts, epoch = self.attempts, report.epoch.epoch
        if report.checkpoint and epoch <= self.resumes_after:
            attempts.replayed = 0  # Its checkpoint was lost, so it has begun again.
        attempts.checkpoint, self.device = report.checkpoint, report.device
        if attempts.replayed is None and (report.earlier is not None or epoch >= self.reached):
            self.seconds += report.seconds

    def drop_superseded(self, epoch: int) -> bool:
        """Drops what earlier attempts reported from `epoch` on, if this attempt begins there.

        Those epochs describe other weights. It returns whether there were any.
        """
        attempts = self.attempts
        first, attempts.recorded_by = attempts.recorded_by != attempts.count, attempts.count
        if not first or epoch > self.last_epoch:
            return False
        attempts.furthest = self.reached
        self.epochs = [each for each in self.epochs if each.epoch < epoch]
        if not self.epochs:
            self.score, self.metrics = None, {}
        return True

    def revise(self, revised: Iterable[Epoch]) -> None:
        by_number = {each.epoch: each for each in revised}
        self.epochs = [by_number.get(each.epoch, each) for each in self.epochs]

    def record(self, epoch: Epoch, scoring: Scoring) -> None:
        """Adds an epoch, replacing any earlier report of it, and updates the score."""
        attempts, objectives = self.attempts, scoring.objectives
        if epoch.epoch > (self.reached if attempts.replayed is None else attempts.replayed):
            attempts.stalls = attempts.orphaned = 0
        if epoch.epoch > self.reached:
            attempts.restarts = 0
        if attempts.replayed is not None:
            attempts.replayed = epoch.epoch if epoch.epoch < self.reached else None
        if epoch.epoch > self.last_epoch:
            self.epochs.append(epoch)
        else:
            others = [each for each in self.epochs if each.epoch != epoch.epoch]
            self.epochs = sorted([*others, epoch], key=lambda each: each.epoch)
        counted = scoring.counted(self.epochs)
        self.score, self.final = counted.score if counted else None, False
        self.metrics = metrics_at(self.epochs, (counted or epoch).epoch)
        if scoring.rule in ("tail", "mean"):
            averaged = _averaged(self.epochs, scoring.rule)
            self.metrics |= _mean_metrics(averaged, objectives.directions)
        self.violation = objectives.violation(self.figures(objectives))

    def record_final(self, final: Epoch, objectives: Objectives) -> None:
        """Takes the score from `final`, whatever the epochs scored."""
        self.score, self.final = final.score, True
        self.metrics = metrics_at(self.epochs, self.last_epoch) | final.metrics
        self.violation = objectives.violation(self.figures(objectives))

    def record_part(self, run: "Run") -> None:
        """Takes the score of a complete run that is one of its parts, which may be itself."""
        part = next(each for each in self.parts if each.key == run.key)
        part.score, part.metrics, part.seconds = run.score, run.metrics, run.seconds

    def join_parts(self, objectives: Objectives) -> None:
        """Takes its score from the parts so far. A suite has each member's return as a metric."""
        done = sorted(self.scored_parts, key=lambda part: part.env)
        rows = [{p.name: p.metrics["return"]} if p.name else p.metrics for p in done]
        names = dict.fromkeys(name for row in rows for name in row)
        self.metrics = {name: mean([row[name] for row in rows if name in row]) for name in names}
        self.score, self.final = joined(done), True
        self.violation = objectives.violation(self.figures(objectives))

    def end(self, stop: Stop) -> None:
        failed, attempts = stop.reason in get_args(FailReason), self.attempts
        self.state = "failed" if failed else "pruned" if stop.reason else "complete"
        self.reason, self.score = stop.reason, None if failed else self.score
        self.detail = stop.evidence and printable(stop.evidence)[:_LONGEST_DETAIL]
        attempts.lease_expires = None
        if self.reason and attempts.inherits is not None:  # Its new folder may be empty.
            attempts.folder, attempts.inherits = attempts.inherits, None


def metrics_at(epochs: list[Epoch], number: int) -> Metrics:
    """Returns each metric's latest value by epoch `number`, or else its first one after that."""
    found: Metrics = {}
    for epoch in epochs:
        found = found | epoch.metrics if epoch.epoch <= number else epoch.metrics | found
    return found


def _averaged(epochs: list[Epoch], rule: ScoreRule) -> list[Epoch]:
    return epochs[-averaged_count(rule, len(epochs)) :]


def _mean_metrics(epochs: list[Epoch], names: Iterable[str]) -> Metrics:
    found = {name: [e.metrics[name] for e in epochs if name in e.metrics] for name in names}
    return {name: mean(values) for name, values in found.items() if len(values) > 1}
