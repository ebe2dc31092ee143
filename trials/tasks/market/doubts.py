"""Asks where a test's profit came from, before it is called an edge.

Each check takes one source of profit that nobody could have had out of the policy's returns. A
check that leaves too little becomes a doubt, which names the cause and the setting that answers it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from trials.bars import artefacts
from trials.bars.quality import foresight_warnings
from trials.bars.series import Bars, Floats
from trials.maths.performance import sharpe
from trials.maths.verdict import Judgement
from trials.tasks.market.backtest import Backtest
from trials.tasks.market.orders import is_limit_order
from trials.tasks.market.terms import LEAD, MarketTerms

_LEAST_EVIDENCE, _MOST_EVIDENCE = 1_000, 200_000
_SAME_MEMORY = 0.08


@dataclass(frozen=True)
class PassedTest:
    bars: Bars
    """These are all of the study's bars. The test's orders were placed on the last of them."""
    terms: MarketTerms
    run: Backtest
    judgement: Judgement
    bars_per_year: float
    rerun: Callable[[Bars], Backtest]
    """It repeats the test on other bars."""

    def doubts(self) -> list[str]:
        for bars in self._evidence():
            if why := artefacts.computed_prices(bars):
                return [
                    f"These look like prices that nobody could trade at: {why}. Give task.data "
                    "the plain bars that they were made from."
                ]
        checks = (self._spread(), self._opens(), self._wicks(), self._suspects(), self._features())
        return [
            f"{cause} the Sharpe is {sharpe(net, self.bars_per_year):.2f}. {answer}"
            for check in checks
            for net, cause, answer in check
            if not self._survives(net)
        ]

    def _survives(self, net: Floats) -> bool:
        """Fails returns that have lost half of a Sharpe, or a quarter and with it their margin."""
        exposure = self.run.position.mean() * self._tested(self.bars.returns)
        for estimate, returns in (
            (self.judgement.net, net),
            (self.judgement.timing, net - exposure),
        ):
            lost = estimate.score - sharpe(returns, self.bars_per_year)
            if lost > estimate.score / 2 or lost > max(estimate.score / 4, estimate.low):
                return False
        return True

    def _tested(self, values: np.ndarray) -> np.ndarray:
        """Keeps the entries of the bars in which the test's orders filled."""
        return values[-len(self.run.net) :]

    def _recent(self) -> Bars:
        return self.bars[-max(len(self.run.net) + LEAD, _LEAST_EVIDENCE) :]

    def _evidence(self) -> list[Bars]:
        """Adds the whole file to the test's bars where the two behave alike, for more evidence."""
        recent, whole = self._recent()[-_MOST_EVIDENCE:], self.bars[-_MOST_EVIDENCE:]
        memory = artefacts.memory(recent)
        alike = memory and abs(artefacts.memory(whole) - memory) < _SAME_MEMORY
        return [recent, whole] if alike and len(whole) > len(recent) else [recent]

    def _spread(self) -> Iterator[tuple[Floats, str, str]]:
        if spread := next(filter(None, map(artefacts.shown_spread, self._evidence())), 0):
            run, bps = self.run, 1e4 * spread
            size = np.abs(run.ordered) + np.abs(run.resized)
            owed = size * (spread / 2 + self.terms.fee_bps / 1e4)
            yield (
                run.gross - np.maximum(owed, run.cost),
                f"The prices bounce as if across a spread of {bps:.3g} bps. If every fill pays it,",
                f"Set task.spread_bps to {bps:.3g}, or task.tick_size to the real tick.",
            )

    def _opens(self) -> Iterator[tuple[Floats, str, str]]:
        if (found := artefacts.foretold_opens(self._recent())).share:
            at_open = self.run.ordered * ~is_limit_order(self.run.slot) + self.run.resized
            yield (
                self.run.net + at_open * self._tested(found.gaps),
                f"Earlier bars foretell {found.share:.0%} of the gap to each open, so the opens "
                "may be stale or averaged. Without that part of the fill prices,",
                "Name a column of real opens in task.columns, or go without: {open: none}.",
            )

    def _wicks(self) -> Iterator[tuple[Floats, str, str]]:
        recent = self._recent()
        if artefacts.has_wicks(recent) and (profit := artefacts.wick_profit(recent)):
            yield (
                self.run.net - profit * np.abs(self.run.ordered) * is_limit_order(self.run.slot),
                f"Any limit order earns {1e4 * profit:.3g} bps a fill on these highs and lows, so "
                "the price may never have reached them. Without that,",
                "Correct them, or go without: task.columns {high: none, low: none}.",
            )

    def _suspects(self) -> Iterator[tuple[Floats, str, str]]:
        recent, net = self._recent(), self.run.net
        suspect = self._tested(artefacts.suspect_bars(recent, self.terms.ticks(recent)))
        if suspect.any():
            best = recent.timestamp(int(np.argmax(net * suspect)) - len(net))
            yield (
                net * ~suspect,
                f"The profit rests on {suspect.sum():,} suspect bars of {len(net):,}: wild moves, "
                f"spikes, bad wicks or filled-in prices, as at {best}. Without them,",
                "Check them in task.data, and set task.adjusted if they are splits. If they are "
                "real, the edge needs a longer test.",
            )

    def _features(self) -> Iterator[tuple[Floats, str, str]]:
        if warned := foresight_warnings(self.bars, self.bars.features):
            # A delay would not do: a feature may know of many bars ahead.
            means = {each.name: each.mean for each in self.terms.features if each.name in warned}
            blank = {name: np.full(len(self.bars), mean) for name, mean in means.items()}
            yield (
                self.rerun(replace(self.bars, features=self.bars.features | blank)).net,
                f"The launch warned that {' and '.join(warned)} may know the future. Without it,",
                "Remove it from task.features, or shift it to the bar at whose close it is known.",
            )
