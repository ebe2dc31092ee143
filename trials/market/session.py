"""Gives a trial market environments to train in, and the validation segment to be scored on."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from trials.market.data.series import Floats
from trials.market.env.config import SETTLING_BARS, VALIDATION_LEG_BARS, MarketConfig
from trials.market.env.dimensions import TradingConfig
from trials.market.env.environments import MarketEnvironments, with_kept_tilt
from trials.market.env.ledger import Market
from trials.market.env.tables import load_tables
from trials.market.evaluation.backtest import joined_books, parted, stretch_bars, walk
from trials.market.evaluation.portfolio import Portfolio
from trials.market.problem import MarketProblem
from trials.maths.performance import drawdowns, sharpe, skew_and_kurtosis, sortino, variance_ratio
from trials.rl.agents.registry import PROBES
from trials.rl.environments import Environments, Policy, Validation
from trials.rl.export.weights import Rated
from trials.rl.work import Assignment


@lru_cache(maxsize=1)
def _markets(
    path: Path, modified: int, config: MarketConfig, device: torch.device
) -> tuple[Market, Market, Portfolio | None]:
    """Returns the market on the host and on the device, and its portfolio if it is scaled.

    They are cached, since a reused worker usually trains on the same bars again. `modified`, the
    file's time of modification, is only part of the cache's key.
    """
    forget_market()
    portfolio = Portfolio.stored(path, config) if config.scaled else None
    tables = portfolio.tables if portfolio else load_tables(path, config)
    return Market(tables, config), Market(tables, config, device), portfolio


def forget_market() -> None:
    """Lets go of the cached market, so that two are never in memory together."""
    _markets.cache_clear()


class MarketSession:
    def __init__(self, task: MarketProblem, assignment: Assignment, device: torch.device) -> None:
        self._task, self._trading = task, TradingConfig.model_validate(assignment.params)
        self._refit = assignment.refit is not None
        config, end, path = task.config, task.validation_start, assignment.inputs["search_bars"]
        if assignment.refit is not None:
            (config, end), path = task.refitted(assignment.refit), assignment.inputs["bars"]
        modified = path.stat().st_mtime_ns
        self._books, self._market, self._portfolio = _markets(path, modified, config, device)
        spans = self._training_spans(end)
        self.envs: Environments = MarketEnvironments(
            self._market,
            self._trading,
            spans=spans,
            envs=assignment.training.envs,
            seed=assignment.seed,
            risk_charge=task.risk_charge,
            bars_per_year=task.yearly("train"),
        )
        longest = max(spans, key=len)
        probed = torch.linspace(longest.start, longest.stop, PROBES).long()
        self.probes = self._books.observe(probed, torch.linspace(-1, 1, PROBES)).to(device)
        if not self._refit:
            self._bars = self._validation_bars()
            self._device_bars = self._bars.to(device)

    def _training_spans(self, end: int) -> list[range]:
        """Returns the rows whose orders are settled before the calendar's date number `end`."""
        if not (portfolio := self._portfolio):
            return [range(self._task.config.lookback, end - 1)]
        known = portfolio.basket.first_dates(end)
        return [
            range(offset + portfolio.config.lookback, offset + len(known.instruments[symbol]) - 1)
            for symbol, offset in portfolio.offsets.items()
        ]

    def _validation_bars(self) -> Tensor:
        """Returns the rows of the validation's orders, in legs that are walked side by side."""
        task, portfolio = self._task, self._portfolio
        if not portfolio:
            return stretch_bars(task.validation_start, task.test_start)
        self._start = int(portfolio.basket.calendar.time[task.validation_start])
        self._spans = portfolio.spans(self._start)
        firsts = [first for span in self._spans.values() for first in span[::VALIDATION_LEG_BARS]]
        # A slow policy would pay dearly to start each leg flat, so its position settles first.
        bars = torch.tensor(firsts) + torch.arange(-SETTLING_BARS, VALIDATION_LEG_BARS)[:, None]
        return bars.clamp_(max=len(self._books.features) - 1)

    def play(self, policy: Policy, stopping: Callable[[], bool]) -> dict[str, Tensor]:
        if self._refit:
            return {}
        config, device = self._task.config, self._device_bars.device
        policy = with_kept_tilt(cast(Rated, policy), config, self._trading, device)
        actions, exposures = walk(policy, self._market, self._device_bars, stopping)
        return {"actions": actions, "exposures": exposures}

    def judge(self, played: dict[str, Tensor]) -> Validation:
        if self._refit:  # It has no validation, and nothing ranks it.
            return Validation(score=0.0)
        net, turnover, trades, ratio = self._validation_books(**played)
        skew, kurtosis = skew_and_kurtosis(net)
        yearly = self._task.yearly("validation")
        metrics = {
            "sharpe": sharpe(net, yearly / ratio),
            "sortino": sortino(net, yearly / ratio),
            "return": float(net.mean() * yearly),
            "max_drawdown": abs(float(drawdowns(net).min())),
            "turnover": float(turnover.mean() * yearly),
            "trades": trades,
            "bars": len(net),
            "skew": skew,
            "kurtosis": kurtosis,
        }
        return Validation(metrics["sharpe"], trades >= self._task.min_trades, metrics)

    def _validation_books(
        self, actions: Tensor, exposures: Tensor
    ) -> tuple[Floats, Floats, int, float]:
        """Returns each bar's net return and turnover, the trades, and the variance ratio."""
        if not self._portfolio:
            run = joined_books(self._books, self._trading, self._bars, actions, exposures)
            return run.net, run.turnover, run.trades, 1.0
        settled = (each[SETTLING_BARS:] for each in (self._bars, actions, exposures[:-1]))
        books = self._portfolio.books(parted(self._spans, *settled), self._trading, self._start)
        turnover = books.total_of(lambda run: run.turnover)
        return books.net[1:], turnover[1:], books.trades, variance_ratio(books.net, books.overlaps)

    def close(self) -> None:
        pass
