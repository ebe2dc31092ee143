"""Puts a study's facts into plain sentences, for the terminal, the report and the pages alike."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

from hpo.schemas.documents import (
    Best,
    ChampionRecord,
    Failure,
    Result,
    StudyDocument,
    StudyState,
    TrialDocument,
)
from hpo.schemas.sweeps import CellOrders
from trials.common.choices import as_text
from trials.common.contract import Value
from trials.common.errors import figure
from trials.common.files import without_hash
from trials.common.objectives import SCORE
from trials.market.data.segments import LEAST_SCORED

CORRECTION = (
    "Of twenty studies on noise, one finds an edge by chance. The corrected verdict allows for "
    "the size of the sweep (Holm's method)."
)

_MOST_TARGETS = 100
_THREE_DIGITS = partial(figure, digits=3)


def value_text(value: Value | None, digits: int = 4) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return (
        figure(value, digits) if isinstance(value, float) else "" if value is None else str(value)
    )


def rounded(score: float | None) -> str:
    """Spells a score for a table, to about three digits."""
    if score is None:
        return ""
    size = abs(score)
    return format(score, ",.0f" if 100 <= size < 1e7 else ".2f" if 0.1 <= size < 10 else ".3g")


def choice_text(value: Any) -> str:
    """Spells a parameter's value, which may be a list, an object or null."""
    return value_text(value) if isinstance(value, float) else as_text(value)


def listed_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={choice_text(value)}" for name, value in values.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('arch') else 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def moment(time: str) -> str:
    """Spells a bar's time, as a date alone for a daily bar."""
    return time.removesuffix("T00:00:00Z").replace("T", " ").removesuffix(":00Z").removesuffix("Z")


def with_moments(text: str) -> str:
    """Respells the bars' times in a message as `moment` does."""
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", lambda found: moment(found[0]), text)


def when(time: str) -> str:
    """Spells the time of something that the service did, or will do."""
    return f"{time[:10]} {time[11:16]} UTC"


def unfinished_word(state: StudyState) -> str:
    """Says what the unfinished trials of a study in this state are doing."""
    return {"running": "running", "paused": "paused"}.get(state, "waiting")


def trial_state(state: StudyState, trial: TrialDocument) -> str:
    if trial.state != "running":
        return "cancelled" if trial.reason == "cancelled" else trial.state
    return "paused" if trial.detail else unfinished_word(state)


def outdated_result(study: StudyDocument) -> str:
    """Warns of a result that a later extension may yet replace, or never replaced."""
    if not study.result or study.stage in ("done", None):
        return ""
    then = "was cancelled" if study.state == "cancelled" else "has not finished"
    return f"This result is from before the study was taken up again, and that work {then}."


def trial_counts(study: StudyDocument) -> str:
    counts = study.trials.model_dump()
    others = Counter({unfinished_word(study.state): counts.pop("running") - study.set_aside})
    others += Counter(paused=study.set_aside, cancelled=study.cancelled)
    counts |= {"pruned": counts["pruned"] - study.cancelled, **others}
    return ", ".join(f"{n:,} {state}" for state, n in counts.items())


def failure_sentence(failure: Failure) -> str:
    ranged = failure.low is not None or failure.high is not None
    where = f"{failure.param} {'' if ranged else '= '}{choice_text(failure.value)}"
    reasons = " or ".join(reason.replace("_", " ") for reason in failure.reasons)
    epoch = f" at epoch {failure.epoch}" if failure.epoch else ""
    return (
        f"{where}: {failure.failed} of {failure.trials} trials failed, {reasons}{epoch}; "
        f"others {failure.other_failed} of {failure.other_trials}"
    )


def datasets_of(study: StudyDocument) -> list[str]:
    named = study.settings["task"].get("dataset") or []
    return (
        [named]
        if isinstance(named, str)
        else list(named.values() if isinstance(named, dict) else named)
    )


def task_text(study: StudyDocument) -> str:
    """Names what a study trains on, in a few words."""
    task, files = study.settings["task"], study.settings["task"].get("data") or []
    files = [PurePath(each).name for each in ([files] if isinstance(files, str) else files)]
    sources = [*map(without_hash, datasets_of(study)), *files]
    if study.data and study.data.instruments:
        return f"a basket of {len(study.data.instruments):,}"
    if sources:
        return sources[0] + f" ({task['symbol']})" if task.get("symbol") else sources[0]
    if isinstance(suite := task.get("env"), list):
        return f"a suite of {counted(len(suite), 'environment')}"
    return str(task.get("env") or task.get("trainer") or task["kind"])


def objectives_of(study: StudyDocument) -> dict[str, str]:
    """Maps each objective to its direction. The first one names the best trial."""
    usual = {SCORE: study.settings["task"].get("direction", "maximize")}
    return study.settings.get("objectives") or usual


def first_objective(study: StudyDocument) -> str:
    return next(iter(objectives_of(study)))


def sign_of(study: StudyDocument) -> int:
    return -1 if objectives_of(study)[first_objective(study)] == "minimize" else 1


def best_score(study: StudyDocument) -> str:
    """Gives the search's best score, with the name of its metric if that is another."""
    assert study.best is not None
    name = first_objective(study)
    return f"{name} " * (name != SCORE) + value_text(study.best.score)


def front_rows(study: StudyDocument) -> list[list[str]]:
    """Lists the front as a table, whose first row is its heading."""
    names, points = (
        objectives_of(study),
        zip(study.front or (), study.front_values or (), strict=True),
    )
    rows = [[str(number), *(value_text(at[name]) for name in names)] for number, at in points]
    return [["trial", *(f"{name} ({way})" for name, way in names.items())], *rows] if rows else []


def winner_of(study: StudyDocument) -> int | None:
    """Returns the winner's number. In a study that ended without finalists, the best trial wins."""
    if study.result:
        return study.result.trial
    return study.best.number if study.best and study.state == "finished" else None


def metrics_source(study: StudyDocument) -> str:
    """Says what the metrics of the winner, or else of the best trial, were measured on."""
    if study.data or (study.result and study.result.test):
        return "on validation"
    return "on fresh seeds" if study.result and study.result.was_rerun else "in the search"


def best_caveat(best: Best) -> str:
    """Says what is wrong with the search's best trial, beyond its luck, if anything is."""
    if not best.active:
        return (
            f"No trial was active enough to be ranked, so trial {best.number} is only the least "
            "bad of those that were pruned as inactive. Do not use its policy."
        )
    if not best.feasible:
        return (
            f"Trial {best.number} breaks a constraint, and no trial that went as far kept to all."
        )
    if not best.complete:
        return f"No trial ran to its end, so trial {best.number} is only partly trained."
    return ""


def wins(result: Result) -> str:
    """Begins a headline, which goes on with the score."""
    if result.retrains:
        return f"Retrained, the winner of {result.retrains} scores"
    return f"Trial {result.trial} wins, with"


def over_seeds(result: Result) -> str:
    if not (iqm := result.iqm) or iqm.low is None:
        return ""
    said = f"The interquartile mean of its runs is {with_interval(**dict(iqm), spelt=figure)}."
    if chance := result.improvement:
        said += " The chance that one beats a run of the defaults is "
        said += f"{with_interval(**dict(chance), spelt='{:.0%}'.format)}."
    return said


def passed_over(result: Result, sign: int) -> list[str]:
    """Says why each finalist with a better mean than the winner's lost."""
    said, won = [], next((f.score for f in result.finalists if f.trial == result.trial), None)
    for each in () if result.retrains else result.finalists:
        if each.score is not None and won is not None and sign * each.score > sign * won:
            faults = (
                (each.failed, "broke"),
                (each.inactive, "was inactive"),
                (each.infeasible, "was outside the constraints"),
            )
            why = " and ".join(f"{what} on {counted(n, 'seed')}" for n, what in faults if n)
            why = why or "rested on fewer seeds, or on luckier last epochs"
            said.append(
                f"Trial {each.trial} had a better mean, {figure(each.score)}, but lost because it "
                f"{why}."
            )
    return said


def scores_text(scores: Iterable[float], spelt: Callable[[float], str] = figure) -> str:
    return ", ".join(map(spelt, scores))


def telling_digits(scores: Iterable[float | None]) -> int:
    """Counts the digits that it takes for most of these scores to read differently."""
    distinct = {each for each in scores if each is not None}
    enough = (n for n in range(4, 12) if len({figure(s, n) for s in distinct}) > len(distinct) / 2)
    return next(enough, 12) if distinct else 4


def with_interval(
    score: float,
    low: float | None,
    high: float | None,
    spelt: Callable[[float], str] = _THREE_DIGITS,
) -> str:
    return spelt(score) + (
        "" if low is None or high is None else f" ({spelt(low)} to {spelt(high)})"
    )


def held_out(study: StudyDocument) -> str:
    """Gives the study's most trustworthy score: its test's, or else that of its fresh seeds."""
    if (result := study.result) is None or not (result.test or result.was_rerun):
        return ""
    if test := result.test:
        return with_interval(*test.headline) + ", doubted" * bool(result.doubts)
    return figure(result.validation.score)


def period(study: StudyDocument) -> str:
    test = study.data.segments["test"] if study.data else None
    return f"{moment(test.start)} to {moment(test.end)}" if test else ""


def leaderboard_warnings(studies: Sequence[StudyDocument]) -> list[str]:
    said = []
    if len({period(study) for study in studies if study.result} - {""}) > 1:
        said.append(
            "These studies were tested on different periods, so their scores do not compare."
        )
    if doubted := [study.name for study in studies if study.result and study.result.doubts]:
        said.append(f"A doubt about the profit withholds the edge from {', '.join(doubted)}.")
    return said


def orders_sentence(given: CellOrders) -> str:
    if given.time is None:
        return f"{given.cell} has no orders. {given.problem}"
    targets = [f"{each.symbol or ''} {each.target:+.4f}".strip() for each in given.orders]
    rest = f" and {len(targets) - _MOST_TARGETS:,} more" * (len(targets) > _MOST_TARGETS)
    stale = f" There are no newer ones: {given.problem}" if given.problem else ""
    return (
        f"{given.cell}: on the bars up to {moment(given.time)}, the targets in shares of equity "
        f"are {', '.join(targets[:_MOST_TARGETS]) or 'none'}{rest}.{stale}"
    )


def champion_sentence(record: ChampionRecord) -> str:
    who = f"The champion, {record.study},"
    if record.problem:
        return f"{who} could not trade these bars. {record.problem}"
    if not record.bars:
        return f"{who} has had no new bar since {moment(record.since)}."
    told = record.score is not None and record.bars >= LEAST_SCORED
    sharpe = f", at a Sharpe of {record.score:.2f}" if told else ""
    return (
        f"{who} returned {record.total_return:+.2%} on the {counted(record.bars, 'bar')} since "
        f"{moment(record.since)}{sharpe}."
    )
