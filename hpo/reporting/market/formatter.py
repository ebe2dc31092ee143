"""Puts a market's result into words. The charts load only when needed."""

import math
from typing import TYPE_CHECKING, Any

from hpo.reporting.formatter import Chart, ResultFormatter
from hpo.reporting.market.predictions import (
    lots_text,
    order_sentence,
    orders_text,
    record_sentence,
)
from hpo.reporting.sentences import champion_sentence, counted, moment, scores_text
from hpo.schemas.documents import MarketTestResult, Result, StudyDocument
from trials.market.data.segments import LEAST_SCORED, DataSummary
from trials.market.env.dimensions import TradingConfig

if TYPE_CHECKING:
    from trials.market.live.policy import Prediction


def _test(result: Result) -> MarketTestResult:
    assert result.market_test is not None
    return result.market_test


class MarketFormatter(ResultFormatter):
    name = "market"
    unit, search_unit, test_heading = "Sharpe", "Validation Sharpe", "test Sharpe"
    noun = "Sharpe"
    gives_verdict = True

    def launch_sentences(self, data: DataSummary) -> list[str]:
        segments = "; ".join(
            f"{name} {each.bars:,} bars, {moment(each.start)} to {moment(each.end)}"
            for name, each in data.segments.items()
        )
        tick = (
            f"the tick there is {data.tick_size:.4g}"
            if data.tick_size
            else "prices lie on no tick grid"
        )
        basket = f"a basket of {counted(len(data.instruments), 'instrument')}; "
        middling = " of the middling instrument," * bool(data.instruments)
        windows = counted(len(data.refits), "window")
        refits = (
            f"The test trains the winner afresh before each of {windows}, "
            "and once more on every bar for the exported policy."
        )
        return [
            f"Data: {basket * bool(data.instruments)}{segments}.",
            f"Costs{middling} at a price of {data.price:,.6g}: a fee of {data.fee:.3g} and a "
            f"spread of {data.spread:.3g} a unit; {tick}.",
            *[refits] * bool(data.refits),
            f"A test this long finds a true Sharpe of {data.detectable_sharpe:.2f} four times in "
            "five; a smaller edge will often be missed.",
        ]

    def headline(self, result: Result) -> str:
        return "Edge found" if result.verdict == "edge" else "No edge found"

    def sentences(self, result: Result, sign: int) -> list[str]:
        test = _test(result)
        which = "test bars that the search never saw"
        if seen := result.seen_test_bars:
            which = f"{test.bars:,} test bars, of which earlier studies had seen {seen:,}"
        sentences = [
            f"On {which} ({moment(test.start)} to {moment(test.end)}), "
            f"the policy's Sharpe after costs was {test.score:.2f}, with a 90% interval of "
            f"{test.low:.2f} to {test.high:.2f}. {_beside_rules(test)}",
            _advice(result, test),
            *_seed_sentences(test),
            *_part_sentences(test),
            *_search_sentences(result, test),
        ]
        if test.trades:
            costs = (
                f", and costs took {test.cost_share:.0%} of its profit" if test.cost_share else ""
            )
            sentences.append(
                f"With positions of up to {result.leverage:.3g}× equity, {_risk(test)}. It traded "
                f"{test.turnover:,.0f}× equity a year{costs}."
            )
        if test.trades and test.late_orders is not None:
            sentences.append(f"With its orders one bar late, its Sharpe is {test.late_orders:.2f}.")
        if test.late_features is not None:
            sentences.append(
                f"With the features one bar late, its Sharpe is {test.late_features:.2f}."
            )
        if result.trained_until:
            sentences.append(
                f"The policy has learnt from the bars up to {moment(result.trained_until)}."
            )
        return sentences + ([champion_sentence(result.champion)] if result.champion else [])

    def key_figures(self, result: Result) -> dict[str, str]:
        test = _test(result)
        rules = {"Buy and hold": self.baseline(result)}
        if test.baselines:
            rules |= {
                "Scaled long": test.baselines.scaled_long,
                "Momentum": test.baselines.momentum,
            }
        return {
            "Test Sharpe": f"{test.score:.2f}",
            "90% interval": f"{test.low:.2f} to {test.high:.2f}",
            **{name: f"{score:.2f}" for name, score in rules.items()},
            "Search's best": f"{result.search_score:.2f}",
            **({} if test.volatility is None else {"Volatility": f"{test.volatility:.1%}"}),
            "Worst drawdown": f"{abs(test.max_drawdown):.1%}",
            "Trades": f"{test.trades:,}",
        }

    def test_figures(self, result: Result) -> dict[str, str]:
        figures = self.key_figures(result).items()
        return {n.removeprefix("Test "): text for n, text in figures if n != "Search's best"}

    def charts(self, result: Result, curves: dict[str, Any]) -> list[Chart]:
        from hpo.reporting.market.charts import charts_of

        return charts_of(_test(result), curves)

    def baseline(self, result: Result) -> float:
        return (_test(result).baselines or _test(result)).buy_and_hold

    def p_value(self, result: Result) -> float:
        return _test(result).p_value

    def export_sentences(self, study: StudyDocument) -> list[str]:
        chosen = study.result or study.best
        assert chosen and study.data
        bars = study.data.history_bars + TradingConfig.model_validate(chosen.params).sizing_bars
        each = " of each instrument" * bool(study.data.instruments)
        return [f"To give an order, it needs the last {bars} bars{each}."]

    def prediction_sentences(self, prediction: "Prediction", result: Result | None) -> list[str]:
        verdict = "none, since this policy was never tested."
        if result and (test := result.market_test):
            verdict = (
                f"{self.headline(result).lower()} (test Sharpe {test.score:.2f}, 90% interval "
                f"{test.low:.2f} to {test.high:.2f})."
            ) + ("" if result.verdict == "edge" else " Do not trade it.")
        return [
            record_sentence(prediction),
            order_sentence(prediction.order)
            if prediction.order
            else orders_text(prediction.orders),
            *([] if prediction.rounding_loss is None else [lots_text(prediction)]),
            *(f"Doubt: {doubt}" for doubt in (result.doubts if result else ())),
            f"Verdict: {verdict}",
        ]


def _beside_rules(test: MarketTestResult) -> str:
    if not (rules := test.baselines):
        return f"Buy-and-hold scored {test.buy_and_hold:.2f}."
    return (
        f"Buy-and-hold scored {rules.buy_and_hold:.2f} after the same costs, a long position "
        f"scaled by volatility {rules.scaled_long:.2f}, and 12-month momentum {rules.momentum:.2f}."
    )


def _search_sentences(result: Result, test: MarketTestResult) -> list[str]:
    if result.deflated_sharpe is None:  # Its best trial hardly traded.
        return []
    over, mean = result.search_score - test.score, result.validation.score
    fresh = f"; on fresh seeds the winner averaged {mean:.2f} on validation" * result.was_rerun
    return [
        f"The search's best score, {result.search_score:.2f}, "
        + (f"overstated this by {over:.2f}" if over >= 0.005 else "did not overstate this")
        + f"{fresh}. Allowing for {counted(result.tries or 0, 'scored epoch')}, the chance "
        "that the best score is more than luck (the deflated Sharpe ratio) is "
        f"{_chance(result.deflated_sharpe)}."
    ]


def _risk(test: MarketTestResult) -> str:
    # A result without its volatility implies it, as the return over the Sharpe ratio.
    volatility = test.volatility or abs(test.annual_return / (test.score or math.inf))
    return (
        f"it returned {test.annual_return:+.1%} a year at a volatility of {volatility:.1%}, and "
        f"its worst drawdown was {abs(test.max_drawdown):.1%}"
    )


def _seed_sentences(test: MarketTestResult) -> list[str]:
    if len(test.seeds) < 2:
        return []
    count, scores = len(test.seeds), scores_text(test.seeds, "{:.2f}".format)
    if test.pooled_seeds:
        return [f"The policy is the winner's {count} seeds together. Alone they scored {scores}."]
    return [
        f"The policy is the best on validation of the winner's {count} seeds. On the test they "
        f"scored {scores}."
    ]


def _part_sentences(test: MarketTestResult) -> list[str]:
    said = []
    if len(test.windows) > 1:
        scores = [each.score for each in test.windows]
        found = (
            scores_text(scores, "{:.2f}".format)
            if len(scores) <= 8
            else f"{min(scores):.2f} to {max(scores):.2f}"
        )
        said.append(
            f"It was trained afresh before each of {len(scores)} windows, which scored {found}."
        )
    instruments = [each for each in test.instruments if each.bars >= LEAST_SCORED - 1]
    gains = [
        f"{sum(each.score > 0 for each in parts)} of {len(parts)} {name}"
        for name, parts in (("years", test.long_years), ("instruments", instruments))
        if len(parts) > 2
    ]
    return said + ([f"It gained in {' and '.join(gains)}."] if gains and test.trades else [])


def _chance(probability: float) -> str:
    if 0.01 <= probability <= 0.99:
        return f"{probability:.0%}"
    return "over 99%" if probability > 0.99 else "under 1%"


def _advice(result: Result, test: MarketTestResult) -> str:
    timing = f"{test.timing_low:.2f} to {test.timing_high:.2f}"
    alpha = "" if test.alpha is None else f"{test.alpha_low:.2f} to {test.alpha_high:.2f}"
    if result.verdict == "edge":
        also = f", and after a regression on the scaled long ({alpha})" * bool(alpha)
        return (
            f"The interval is above zero. It stays so without the usual exposure ({timing})"
            f"{also}, so its timing earned this. Fills are simulated with no market impact: trade "
            "it on paper first."
        )
    if result.doubts:
        return (
            "That passed the test, but the profit may be one that nobody could have had, so it is "
            "not called an edge. Do not trade this policy until each doubt is answered."
        )
    if not test.trades:
        return "The policy never traded on them, so there is nothing here to trade."
    if test.low > 0 >= test.timing_low:
        return (
            f"The gain cannot be told from that of its usual holding "
            f"({test.average_position:+.2f}× equity on average): without that, the interval is "
            f"{timing}. Do not trade this policy."
        )
    if test.low > 0:
        return (
            "The gain cannot be told from that of a position in the scaled long: without that, the "
            f"interval is {alpha}. Do not trade this policy."
        )
    found = "It lost money beyond doubt" if test.high < 0 else "That cannot be told from luck"
    return (
        f"{found}, so do not trade this policy. A true Sharpe below "
        f"{result.detectable_sharpe:.2f} could go unseen in a test this short."
    )


formatters = [MarketFormatter()]
