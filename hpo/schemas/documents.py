"""Defines the documents that commands print with `--json` and that the API returns."""

import math
import statistics
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, Field, computed_field, model_validator

from hpo.schemas.access import ADMIN_NAME
from hpo.schemas.run import FailReason, Reason, Role, Run
from trials.common.choices import same, unpacked
from trials.common.contract import Epoch, Metrics, Params
from trials.market.data.segments import DataSummary, Listing, Segment, SegmentName

MOST_COMPARED = 20

StudyState: TypeAlias = Literal["queued", "running", "paused", "finished", "cancelled", "failed"]
Stage: TypeAlias = Literal["search", "finalists", "refits", "test", "done"]
Verdict: TypeAlias = Literal["edge", "no_edge"]
EventKind: TypeAlias = Literal["study", "trial", "epoch"]
ACTIVE_STATES = ("queued", "running")

Shown: TypeAlias = Annotated[Any, BeforeValidator(unpacked)]
"""A parameter's value as its trainer gets it, which may be any JSON value."""


def finite(number: float | None) -> float | None:
    """Returns the number if it is finite, or else None: strict JSON has no NaN or infinity."""
    return number if number is not None and math.isfinite(number) else None


def finite_metrics(metrics: Mapping[str, float]) -> Metrics:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


class EpochDocument(BaseModel):
    epoch: int
    score: float | None
    loss: float | None = None
    grad_norm: float | None = None
    trades: int | None = None
    active: bool = Field(True, description="An epoch that is not active ranks below any that is.")
    metrics: Metrics = Field({}, description="Each further finite number that was reported.")

    @classmethod
    def of(cls, epoch: Epoch) -> Self:
        trades = epoch.metrics.get("trades")
        return cls(
            epoch=epoch.epoch,
            score=finite(epoch.score),
            loss=finite(epoch.loss),
            grad_norm=finite(epoch.grad_norm),
            trades=trades if isinstance(trades, int) else None,
            metrics=finite_metrics(epoch.metrics),
            active=epoch.active,
        )


class PartDocument(BaseModel):
    """Describes one of the runs behind a trial's score."""

    env: str | None = Field(description="In a suite, the environment that it trains on.")
    seed: int
    score: float | None = Field(description="It is null until that run is complete.")


class TrialDocument(BaseModel):
    number: int
    state: Literal["running", "complete", "pruned", "failed"]
    params: dict[str, Shown]
    score: float | None
    attempts: int
    seconds: float
    device: str | None
    reason: Reason | None
    detail: str | None
    seed: int
    epochs: list[EpochDocument]
    metrics: Metrics = Field({}, description="As of the epoch that gave its score.")
    feasible: bool = Field(True, description="It is false if they break a constraint.")
    warnings: list[str] = Field([], description="What it reported that could not be used.")
    user_attrs: dict[str, Any] = {}
    runs: list[PartDocument] = Field(
        [], description="Those that have begun, where it has several. `epochs` are the first one's."
    )

    @classmethod
    def of(cls, trial: Run) -> Self:
        epochs = [EpochDocument.of(epoch) for epoch in trial.epochs]
        measured = {"metrics": finite_metrics(trial.metrics), "feasible": not trial.violation}
        own = {
            "epochs": epochs,
            "seconds": round(trial.total_seconds, 3),
            "runs": [
                PartDocument(env=part.name, seed=part.seed, score=part.score)
                for part in trial.parts
                if part.key
            ],
            "attempts": trial.attempts.count,
        }
        return cls(**vars(trial) | measured | own | ({} if trial.ended else {"state": "running"}))


class TrialCounts(BaseModel):
    complete: int = 0
    pruned: int = 0
    failed: int = 0
    running: int = 0

    @property
    def ended(self) -> int:
        return self.complete + self.pruned + self.failed

    @property
    def total(self) -> int:
        return self.ended + self.running


class Best(BaseModel):
    """Describes the search's best trial. Its score is the best of many, so it is too high."""

    number: int
    score: float
    params: dict[str, Shown]
    complete: bool = Field(True, description="It is false if the trial was pruned.")
    active: bool = Field(True, description="It is false if its policy did too little to be ranked.")
    metrics: Metrics = {}
    feasible: bool = Field(True, description="It is false if they break a constraint.")


class Failure(BaseModel):
    """Describes a parameter's value, or one end of its range, on which failures concentrate."""

    param: str
    value: Shown = Field(description="The value; for a range, text such as `>= 384`.")
    low: float | None = None
    high: float | None = None
    trials: int
    failed: int
    reasons: dict[FailReason, int]
    epoch: int | None = Field(None, description="Where most of them failed.")
    other_trials: int
    other_failed: int
    p_value: float = Field(description="Fisher's exact test, corrected for all that was tried.")

    def covers(self, params: Params) -> bool:
        if self.param not in params:
            return False
        value = params[self.param]
        if self.low is None and self.high is None:
            return same(value, self.value)
        return (
            not isinstance(value, str)
            and (self.low is None or value >= self.low)
            and (self.high is None or value <= self.high)
        )

    def refuted_by(self, trials: list[Run]) -> bool:
        """Says whether a later study has tried these values too often without a failure."""
        ended = [trial for trial in trials if trial.ended and not trial.interrupted]
        inside = [trial for trial in ended if self.covers(trial.params)]
        if any(trial.state == "failed" for trial in inside):
            return False
        return (1 - self.failed / self.trials) ** len(inside) < 0.05


class ValidationResult(BaseModel):
    score: float = Field(description="The mean of `seeds`; without any, the search's score.")
    seeds: list[float]


class HeldOutResult(BaseModel):
    """Gives the chosen policy's score on what the search never saw, with a 90% interval."""

    score: float
    low: float
    high: float
    seeds: list[float] = Field(description="The same for each of the winner's fresh seeds.")

    @property
    def headline(self) -> tuple[float, float | None, float | None]:
        """Returns the score that stands for the study, with its interval."""
        return self.score, self.low, self.high


class Baselines(BaseModel):
    """Gives the Sharpe ratios of three simple rules, on the same bars and after the same costs."""

    buy_and_hold: float = Field(description="Long every instrument, in equal shares.")
    scaled_long: float = Field(description="The same, with each sized by its volatility.")
    momentum: float = Field(description="The sign of the 12-month return, sized alike.")


class WindowResult(BaseModel):
    score: float
    start: str
    end: str
    bars: int
    baselines: Baselines


class YearResult(WindowResult):
    year: int


class InstrumentResult(BaseModel):
    symbol: str
    score: float
    bars: int
    annual_return: float = Field(description="What it added to the portfolio's.")


class ChampionRecord(BaseModel):
    """Says how a schedule's champion did on the bars that came after its own study's last."""

    study: str
    since: str
    bars: int = 0
    score: float | None = Field(None, description="Its Sharpe; null with under two such bars.")
    total_return: float | None = None
    problem: str | None = Field(None, description="Why it could not trade these bars.")


class MarketTestResult(HeldOutResult, serialize_by_alias=True):
    """Describes the chosen policy on a market's test segment."""

    buy_and_hold: float
    start: str
    end: str
    bars: int
    timing: float = Field(description="The Sharpe that is left without the usual exposure.")
    timing_low: float
    timing_high: float
    alpha: float | None = Field(None, description="The same after regression on the scaled long.")
    alpha_low: float | None = None
    alpha_high: float | None = None
    p_value: float = Field(description="The largest of their one-sided bootstrap p-values.")
    average_position: float
    annual_return: float
    volatility: float | None = Field(None, description="A year's, as a share of equity.")
    max_drawdown: float
    turnover: float = Field(description="Multiples of equity traded in a year.")
    trades: int
    cost_share: float | None = Field(description="Of the profit before costs; null without one.")
    at_costs: dict[str, float] = Field(description="The Sharpe at multiples of the costs.")
    late_features: float | None = Field(description="The Sharpe with the features one bar late.")
    late_orders: float | None = Field(None, description="The Sharpe with orders one bar late.")
    largest_exposure: float | None = Field(None, description="Longs and shorts, over the equity.")
    pooled_seeds: int | None = Field(None, description="The policy is this many seeds together.")
    baselines: Baselines | None = None
    windows: list[WindowResult] = Field([], description="One for each refit, or the whole test.")
    years: list[YearResult] = []
    instruments: list[InstrumentResult] = []

    @property
    def long_years(self) -> list[YearResult]:
        """Leaves out the years of which the test covers under half."""
        read, least = datetime.fromisoformat, timedelta(days=175)
        return [each for each in self.years if read(each.end) - read(each.start) >= least]

    @computed_field(alias="return", description="A year's, as a share of equity.")  # type: ignore[prop-decorator]
    @property
    def yearly_return(self) -> float:
        return self.annual_return


class EpisodesResult(HeldOutResult):
    """Gives the chosen policy's mean return on episodes that the search never saw."""

    episodes: int
    success_rate: float | None = Field(description="Where the environment reports `is_success`.")
    cut_episodes: int = Field(0, description="This many were cut at our default limit of steps.")
    mean: float = Field(description="The mean of `seeds`. The policy is the best of them.")
    mean_low: float | None = Field(None, description="A 90% interval over seeds and episodes.")
    mean_high: float | None = Field(None, description="Both are null with one seed.")

    environments: list["EnvironmentResult"] | None = Field(
        None, description="A suite's, in their own returns. The other figures are then normalised."
    )

    @model_validator(mode="before")
    @classmethod
    def _with_mean(cls, fields: Any) -> Any:
        stored = isinstance(fields, dict) and "mean" not in fields and fields.get("seeds")
        return fields | {"mean": statistics.fmean(fields["seeds"])} if stored else fields

    @property
    def headline(self) -> tuple[float, float | None, float | None]:
        return self.mean, self.mean_low, self.mean_high


class EnvironmentResult(EpisodesResult):
    env: str
    references: tuple[float, float] = Field(description="The returns that count as 0 and as 1.")
    environments: None = Field(None, exclude=True)


class FinalistResult(BaseModel):
    trial: int
    search_score: float
    score: float | None
    seeds: list[float | None] = Field(description="Null where the rerun broke or never ran.")
    failed: int = Field(0, description="This many of its reruns broke.")
    inactive: int = Field(0, description="This many did too little to be ranked.")
    infeasible: int = Field(0, description="This many broke a constraint.")
    defaults: bool = Field(False, description="It is true if its parameters are the defaults.")


class Gain(BaseModel):
    """Gives the winner's score less the defaults', with a 90% interval. Positive is better."""

    score: float
    low: float | None = Field(description="It is null where seeds make no difference.")
    high: float | None


class Estimate(BaseModel):
    """Gives a figure over the winner's seeds, with a 90% interval for the luck of those."""

    score: float
    low: float | None = Field(None, description="It is null with one seed, or if seeds are alike.")
    high: float | None = None


class Result(BaseModel):
    """Gives a study's winner and its scores.

    Only a market task has a verdict and the market's figures. For other tasks they are null.
    """

    verdict: Verdict | None = None
    trial: int
    params: dict[str, Shown]
    validation: ValidationResult
    test: MarketTestResult | EpisodesResult | HeldOutResult | None = None
    search_score: float = Field(description="The search's best score, for comparison.")
    finalists: list[FinalistResult]
    metrics: Metrics = Field({}, description="The winner's means over the seeds of `validation`.")
    front: list[int] | None = Field(None, description="As in the study.")
    tuning_gain: Gain | None = Field(None, description="It is null without defaults or reruns.")
    trained_gain: Gain | None = Field(
        None, description="The same for the tested policies alone, leaving out the luck of seeds."
    )
    tuning: str | None = Field(None, description="A sentence on whether tuning was worth it.")
    iqm: Estimate | None = Field(None, description="The interquartile mean of the winner's runs.")
    improvement: Estimate | None = Field(
        None, description="The chance that a run of the winner beats one of the defaults."
    )
    retrains: str | None = Field(None, description="The study whose winner this one trained again.")
    seed_noise: float | None = Field(None, description="The deviation between a finalist's seeds.")
    deflated_sharpe: float | None = None
    tries: int | None = None
    earlier_tests: int | None = None
    seen_test_bars: int | None = None
    detectable_sharpe: float | None = None
    leverage: float | None = None
    trained_until: str | None = Field(None, description="The last bar that the policy learnt from.")
    champion: ChampionRecord | None = None
    doubts: list[str] = Field([], description="Why a Sharpe that passed is not called an edge.")
    warnings: list[str] = []

    @property
    def was_rerun(self) -> bool:
        """Says whether the winner was chosen on fresh seeds, and not by the search alone."""
        return any(finalist.score is not None for finalist in self.finalists)

    @property
    def headline_score(self) -> float:
        return self.test.headline[0] if self.test else self.validation.score

    @property
    def market_test(self) -> MarketTestResult | None:
        """Returns the test's result if the test was on a market, or else None."""
        return self.test if isinstance(self.test, MarketTestResult) else None


class StudyDocument(BaseModel):
    name: str
    state: StudyState
    stage: Stage | None = Field(None, description="How far it has come, whatever its state.")
    spec: dict[str, Any] = Field(description="As it was written.")
    settings: dict[str, Any] = Field(description="With the defaults that the study started with.")
    trials: TrialCounts
    set_aside: int = Field(0, description="So many of the running trials wait at a checkpoint.")
    cancelled: int = Field(0, description="So many of the pruned trials were only cancelled.")
    best: Best | None
    front: list[int] | None = Field(
        None, description="With several objectives, the trials that no other beats on all."
    )
    front_values: list[Metrics] | None = Field(None, description="The objectives of each of those.")
    failures: list[Failure]
    warnings: list[str] = Field([], description="About its file, or about its trainer's reports.")
    result: Result | None
    error: str | None = Field(description="Why the study failed.")
    message: str | None = Field(description="Why it paused, or what it does after the search.")
    data: DataSummary | None
    seconds: float = Field(description="The study has run for this long.")
    created: str
    last_event: int = Field(description="Follow the events after this one to miss nothing.")
    owner: str = Field(ADMIN_NAME, description="Only this token, or an admin, can change it.")


class EventDocument(BaseModel):
    id: int
    kind: EventKind
    data: dict[str, Any]


class Bar(BaseModel):
    time: str
    open: float
    high: float
    low: float
    close: float
    volume: float


class DataDocument(BaseModel):
    """Describes how a file of price bars was read."""

    bars: int
    first: str
    last: str
    first_close: float
    last_close: float
    bars_per_year: float
    columns: dict[str, str] = Field(description="The file's column for each role.")
    spellings: dict[str, str] = Field({}, description="How each of those was read.")
    first_bars: list[Bar] = []
    last_bars: list[Bar] = []
    segments: dict[SegmentName, Segment] = {}
    warnings: list[str]
    length_warnings: list[str] = Field([], description="Why a study of them would be too short.")
    instruments: list[Listing] = Field(
        [], description="A basket's; the rest describes its longest."
    )


class DatasetDocument(DataDocument):
    name: str
    built_in: bool = False
    sha256: str | None = None
    settings: dict[str, Any] = Field(
        {}, description="What it was read with. A study uses those that it does not give itself."
    )
    owner: str = ADMIN_NAME


class WorkerDocument(BaseModel):
    host: str
    controller_pid: int
    pid: int | None = Field(description="Null until the worker is first needed.")
    state: Literal["idle", "busy"]
    device: str | None = None
    study: str | None = None
    role: Role | None = None
    trial: int | None = None
    owner: str | None = Field(None, description="The token of an outside worker.")

    def training(self, study: str, run: Run, device: str | None) -> Self:
        role, trial = run.parent or run.repairs or run.key
        own = {"study": study, "role": role, "trial": trial, "device": device}
        return self.model_copy(update={"state": "busy", **own})


class Comparison(BaseModel):
    studies: list[StudyDocument]
    differences: dict[str, list[Any]] = Field(
        description="Each setting that differs, with its value in each study; null where not set."
    )
    params: dict[str, list[Any]] = Field(description="The same for the winners' parameters.")
    warnings: list[str] = Field(description="Why their scores may not compare.")
