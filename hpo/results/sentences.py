"""Puts a study's facts into plain sentences, for the terminal, the report and the pages alike."""

from hpo.domain.documents import (
    Failure,
    StudyDocument,
)
from trials.contract import Value

CORRECTION = (
    "Of twenty studies on noise, one finds an edge by chance. The corrected verdict allows for "
    "the size of the sweep (Holm's method)."
)


def value_text(value: Value | None) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def moment(time: str) -> str:
    return time.removesuffix("T00:00:00Z").replace("T", " ").removesuffix(":00Z")


def trial_counts(study: StudyDocument) -> str:
    counts = study.trials.model_dump()
    return ", ".join(f"{n:,} {state}" for state, n in counts.items() if n or state != "running")


def failure_sentence(failure: Failure) -> str:
    ranged = failure.low is not None or failure.high is not None
    where = f"{failure.param} {'' if ranged else '= '}{value_text(failure.value)}"
    reasons = " or ".join(reason.replace("_", " ") for reason in failure.reasons)
    epoch = f" at epoch {failure.epoch}" if failure.epoch else ""
    return (
        f"{where}: {failure.failed} of {failure.trials} trials failed, {reasons}{epoch}; "
        f"others {failure.other_failed} of {failure.other_trials}"
    )


def sign_of(study: StudyDocument) -> int:
    return -1 if study.settings["task"].get("direction") == "minimize" else 1
