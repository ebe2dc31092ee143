"""Gives a trial market environments to train in, and the validation segment to be scored on."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from trials.environments import Environments, Policy, Validation
from trials.maths.performance import sharpe, skew_and_kurtosis
from trials.tasks.market.backtest import joined_books, stretch_bars, walk
from trials.tasks.market.dimensions import TradingConfig
from trials.tasks.market.environments import MarketEnvironments
from trials.tasks.market.kind import MarketTask
from trials.tasks.market.ledger import Market
from trials.tasks.market.tables import load_tables
from trials.tasks.market.terms import LOOKBACK, MarketTerms
from trials.tasks.work import Assignment

_PROBES = 64


@lru_cache(maxsize=1)
def _markets(
    path: Path, modified: int, terms: MarketTerms, device: torch.device
) -> tuple[Market, Market]:
    """Returns the market on the host and on the device.

    They are cached, since a reused worker usually trains on the same bars again. `modified`, the
    file's time of modification, is only part of the cache's key.
    """
    tables = load_tables(path, terms)
    return Market(tables, terms), Market(tables, terms, device)


class MarketSession:
    def __init__(self, task: MarketTask, assignment: Assignment, device: torch.device) -> None:
        self._task, self._config = task, TradingConfig.model_validate(assignment.params)
        bars = assignment.inputs["search_bars"]
        modified = bars.stat().st_mtime_ns
        self._books, self._market = _markets(bars, modified, task.terms, device)
        self.envs: Environments = MarketEnvironments(
            self._market,
            self._config,
            end=task.validation_start,
            envs=assignment.training.envs,
            seed=assignment.seed,
            risk_charge=task.risk_charge,
            bars_per_year=task.yearly("train"),
        )
        self._bars = stretch_bars(task.validation_start, task.test_start)
        self._device_bars = self._bars.to(device)
        probed = torch.linspace(LOOKBACK, task.validation_start - 1, _PROBES).long()
        self.probes = self._books.observe(probed, torch.linspace(-1, 1, _PROBES)).to(device)

    def play(self, policy: Policy, stopping: Callable[[], bool]) -> dict[str, Tensor]:
        actions, exposures = walk(policy, self._market, self._device_bars, stopping)
        return {"actions": actions, "exposures": exposures}

    def judge(self, played: dict[str, Tensor]) -> Validation:
        books = joined_books(self._books, self._config, self._bars, **played)
        net = books.net
        skew, kurtosis = skew_and_kurtosis(net)
        return Validation(
            score=sharpe(net, self._task.yearly("validation")),
            active=books.trades >= self._task.min_trades,
            metrics={"trades": books.trades, "bars": len(net), "skew": skew, "kurtosis": kurtosis},
        )

    def close(self) -> None:
        pass
