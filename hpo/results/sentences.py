"""A study's facts in plain sentences, for the terminal, the report and the pages alike."""

from hpo.domain.documents import (
    DataSummary,
    EpisodesResult,
    Failure,
    Result,
    SealedResult,
    StudyDocument,
)
from trials.contract import Value

VERDICTS = {"edge": "Edge found", "no_edge": "No edge found"}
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


def launch_sentences(data: DataSummary) -> list[str]:
    """What a user should know before any compute is spent."""
    segments = "; ".join(
        f"{name} {each.bars:,} bars, {moment(each.start)} to {moment(each.end)}"
        for name, each in data.segments.items()
    )
    tick = f"the tick is {data.tick_size:g}" if data.tick_size else "prices lie on no tick grid"
    return [
        f"Data: {segments}.",
        f"Costs at a price of {data.price:,.6g}: a fee of {data.fee:.3g} and a spread of "
        f"{data.spread:.3g} a unit; {tick}.",
        f"A test this long finds a true Sharpe of {data.detectable_sharpe:.2f} four times in "
        "five; a smaller edge will often be missed.",
    ]


def failure_sentence(failure: Failure) -> str:
    ranged = failure.low is not None or failure.high is not None
    where = f"{failure.param} {'' if ranged else '= '}{value_text(failure.value)}"
    reasons = " or ".join(reason.replace("_", " ") for reason in failure.reasons)
    epoch = f" at epoch {failure.epoch}" if failure.epoch else ""
    return (
        f"{where}: {failure.failed} of {failure.trials} trials failed, {reasons}{epoch}; "
        f"others {failure.other_failed} of {failure.other_trials}"
    )


def headline(result: Result) -> str:
    if isinstance(result.test, EpisodesResult):
        return f"Trial {result.trial} wins, with {result.test.score:.4g} on unseen episodes"
    if result.verdict is None:
        return f"Trial {result.trial} wins, with {result.validation.score:.4g} on fresh seeds"
    return VERDICTS[result.verdict]


def result_sentences(result: Result, sign: int = 1) -> list[str]:
    """What follows the headline. `sign` is -1 where a lower score is better."""
    test, fresh = result.test, result.validation
    luck = sign * (result.search_score - fresh.score)
    if test is None:
        seeds = ", ".join(f"{score:.4g}" for score in fresh.seeds)
        kind = f"flattered it by {luck:.3g}" if luck > 0 else "did not flatter it"
        return [
            f"Its seeds scored {seeds}. The search's best score, {result.search_score:.4g}, {kind}."
        ]
    if isinstance(test, EpisodesResult):
        return _episode_sentences(result, test)
    over = result.search_score - test.score
    sentences = [
        f"On test bars that the search never saw ({moment(test.start)} to {moment(test.end)}), the "
        f"policy's Sharpe after costs was {test.score:.2f}, with a 90% interval of {test.low:.2f} "
        f"to {test.high:.2f}. Buy-and-hold scored {test.buy_and_hold:.2f}.",
        _advice(result, test),
        f"The search's best score, {result.search_score:.2f}, "
        + (f"overstated this by {over:.2f}" if over >= 0.005 else "did not overstate this")
        + f"; on fresh seeds the winner averaged {fresh.score:.2f} on validation. Allowing for "
        f"{counted(result.tries or 0, 'scored epoch')}, the chance that the best score is more "
        f"than luck (the deflated Sharpe ratio) is {_chance(result.deflated_sharpe or 0)}.",
    ]
    if test.trades:
        costs = f", and costs took {test.cost_share:.0%} of its profit" if test.cost_share else ""
        sentences.append(
            f"With positions of up to {result.leverage:g}× equity, its worst drawdown was "
            f"{-test.max_drawdown:.0%}. It traded {test.turnover:,.0f}× equity a year{costs}."
        )
    if test.late_features is not None:
        sentences.append(f"With the features one bar late, its Sharpe is {test.late_features:.2f}.")
    return sentences


def _episode_sentences(result: Result, test: EpisodesResult) -> list[str]:
    success = "" if test.success_rate is None else f" It succeeded in {test.success_rate:.0%}."
    over = result.search_score - test.score
    return [
        f"On {test.episodes:,} episodes with seeds that the search never saw, the policy's mean "
        f"return was {test.score:.4g}, with a 90% interval of {test.low:.4g} to {test.high:.4g}."
        + success,
        f"The same configuration's fresh seeds scored {', '.join(f'{s:.4g}' for s in test.seeds)} "
        f"there. The search's best score, {result.search_score:.4g}, "
        + (f"overstated the policy's by {over:.3g}." if over > 0 else "did not overstate it."),
    ]


def _chance(probability: float) -> str:
    return (
        "over 99%"
        if probability > 0.99
        else "under 1%"
        if probability < 0.01
        else f"{probability:.0%}"
    )


def _advice(result: Result, test: SealedResult) -> str:
    if result.verdict == "edge":
        return (
            "The interval is above zero, and stays so once the policy's average exposure is taken "
            f"out ({test.timing_low:.2f} to {test.timing_high:.2f}), so its timing earned this. "
            "Fills are simulated with no market impact: trade it on paper first."
        )
    if not test.trades:
        return "The policy never traded on them, so there is nothing here to trade."
    if test.low > 0:
        return (
            f"The gain came from holding the instrument ({test.average_position:+.2f}× equity on "
            f"average), not from timing it: without that, the interval is {test.timing_low:.2f} to "
            f"{test.timing_high:.2f}. Do not trade this policy."
        )
    found = "It lost money beyond doubt" if test.high < 0 else "That cannot be told from luck"
    return (
        f"{found}, so do not trade this policy. A true Sharpe below "
        f"{result.detectable_sharpe:.2f} could go unseen in a test this short."
    )


def sign_of(study: StudyDocument) -> int:
    return -1 if study.settings["task"].get("direction") == "minimize" else 1
