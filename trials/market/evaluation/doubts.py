"""Asks where a test's profit came from, before it is called an edge.

Each check takes one source of profit that nobody could have had out of the policy's returns. A
check that leaves too little becomes a doubt, which names the cause and the setting that answers it.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from trials.market.data import artefacts
from trials.market.data.basket import ALONE, Basket
from trials.market.data.quality import foresight_warnings
from trials.market.data.series import Bars, Floats
from trials.market.env.config import LEAD, MarketConfig
from trials.market.env.orders import is_limit_order
from trials.market.evaluation.backtest import Backtest
from trials.market.evaluation.portfolio import Books
from trials.market.io.basket_reader import listing
from trials.maths.verdict import Judgement, residual

_LEAST_EVIDENCE, _MOST_EVIDENCE = 1_000, 200_000
_SAME_MEMORY = 0.08

Finding: TypeAlias = tuple[Floats, str, str]
"""The returns that a check leaves, its cause, and the setting that answers it."""


@dataclass(frozen=True)
class PassedTest:
    basket: Basket
    """All of the study's bars. The test's orders were placed on the last of them."""
    config: MarketConfig
    books: Books
    passive: Floats
    """The returns of the policy's usual exposure, which timing leaves out."""
    long: Floats
    judgement: Judgement
    bars_per_year: float
    without_features: Callable[[Collection[str]], Floats]
    """Repeats the test with these features held at their means, and gives the returns."""

    def doubts(self) -> list[str]:
        config, instruments = self.config.each(), self.basket.instruments
        audits = {s: _Audit(instruments[s], config[s], run) for s, run in self.books.runs.items()}
        computed = {symbol: why for symbol, audit in audits.items() if (why := audit.computed())}
        idle = {symbol: 0 * self.books.runs[symbol].net for symbol in computed}
        if computed and (self.basket.alone or not self._survives(self._with(idle))):
            return [
                f"{_among(list(computed))}These look like prices that nobody could trade at: "
                f"{next(iter(computed.values()))}. Give task.data the plain bars that they were "
                "made from."
            ]
        findings = [self._across(audits, check) for check in _CHECKS]
        return [
            f"{cause} the Sharpe is {self.books.sharpe(net, self.bars_per_year):.2f}. {answer}"
            for net, cause, answer in (*filter(None, findings), *self._features())
            if not self._survives(net)
        ]

    def _with(self, nets: dict[str, Floats]) -> Floats:
        """Returns the portfolio's returns, with these in place of those instruments' own."""
        return self.books.total({s: run.net for s, run in self.books.runs.items()} | nets)

    def _across(
        self, audits: dict[str, "_Audit"], check: Callable[["_Audit"], Iterator[Finding]]
    ) -> Finding | None:
        """Makes one check of every instrument, and words it for the one that it costs most."""
        found = {symbol: each for symbol, audit in audits.items() for each in check(audit)}
        if not found:
            return None
        worst = sorted(found, key=lambda s: found[s][0].sum() - self.books.runs[s].net.sum())
        _, cause, answer = found[worst[0]]
        return self._with({s: each[0] for s, each in found.items()}), _among(worst) + cause, answer

    def _survives(self, net: Floats) -> bool:
        """Fails returns that have lost half of a Sharpe, or a quarter and with it their margin."""
        for estimate, returns in (
            (self.judgement.net, net),
            (self.judgement.timing, net - self.passive),
            (self.judgement.alpha, residual(net, self.long)),
        ):
            lost = estimate.score - self.books.sharpe(returns, self.bars_per_year)
            if lost > estimate.score / 2 or lost > max(estimate.score / 4, estimate.low):
                return False
        return True

    def _features(self) -> Iterator[Finding]:
        traded = (self.basket.instruments[symbol] for symbol in self.books.runs)
        warned = sorted({name for b in traded for name in foresight_warnings(b, b.features)})
        if warned:  # A delay would not do: a feature may know of many bars ahead.
            yield (
                self.without_features(warned),
                f"The launch warned that {' and '.join(warned)} may know the future. Without it,",
                "Remove it from task.features, or shift it to the bar at whose close it is known.",
            )


def _among(symbols: list[str]) -> str:
    if symbols == [ALONE]:
        return ""
    others = f", and likewise for {listing(symbols[1:], 4)}" if symbols[1:] else ""
    return f"For {symbols[0]}{others}: "


@dataclass(frozen=True)
class _Audit:
    """Checks one instrument's share of the profit."""

    bars: Bars
    config: MarketConfig
    run: Backtest

    def computed(self) -> str | None:
        return next(filter(None, map(artefacts.computed_prices, self._evidence())), None)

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

    def spread(self) -> Iterator[Finding]:
        if spread := next(filter(None, map(artefacts.shown_spread, self._evidence())), 0):
            run, bps = self.run, 1e4 * spread
            owed = run.turnover * (spread / 2 + self.config.fee_bps / 1e4)
            yield (
                run.net - np.maximum(owed - run.cost, 0),
                f"The prices bounce as if across a spread of {bps:.3g} bps. If every fill pays it,",
                f"Set task.spread_bps to {bps:.3g}, or task.tick_size to the real tick.",
            )

    def opens(self) -> Iterator[Finding]:
        if (found := artefacts.foretold_opens(self._recent())).share:
            at_open = self.run.ordered * ~is_limit_order(self.run.slot) + self.run.resized
            yield (
                self.run.net + at_open * self._tested(found.gaps),
                f"Earlier bars foretell {found.share:.0%} of the gap to each open, so the opens "
                "may be stale or averaged. Without that part of the fill prices,",
                "Name a column of real opens in task.columns, or go without: {open: none}.",
            )

    def wicks(self) -> Iterator[Finding]:
        recent = self._recent()
        if artefacts.has_wicks(recent) and (profit := artefacts.wick_profit(recent)):
            yield (
                self.run.net - profit * np.abs(self.run.ordered) * is_limit_order(self.run.slot),
                f"Any limit order earns {1e4 * profit:.3g} bps a fill on these highs and lows, so "
                "the price may never have reached them. Without that,",
                "Correct them, or go without: task.columns {high: none, low: none}.",
            )

    def suspects(self) -> Iterator[Finding]:
        recent, net = self._recent(), self.run.net
        suspect = self._tested(artefacts.suspect_bars(recent, self.config.ticks(recent)))
        if suspect.any():
            best = recent.timestamp(int(np.argmax(net * suspect)) - len(net))
            yield (
                net * ~suspect,
                f"The profit rests on {suspect.sum():,} suspect bars of {len(net):,}: wild moves, "
                f"spikes, bad wicks or filled-in prices, as at {best}. Without them,",
                "Check them in task.data, and set task.adjusted if they are splits. If they are "
                "real, the edge needs a longer test.",
            )


_CHECKS = (_Audit.spread, _Audit.opens, _Audit.wicks, _Audit.suspects)
