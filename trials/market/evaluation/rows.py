"""Writes out a backtest with a row for each bar of each instrument."""

import numpy as np
import pandas as pd

from trials.market.data.series import Bars, Floats, iso_times
from trials.market.env.config import MarketConfig
from trials.market.env.orders import Quotes
from trials.market.evaluation.backtest import Backtest
from trials.market.evaluation.portfolio import Books, Portfolio


def rows_of(
    portfolio: Portfolio, books: Books, last_actions: dict[str, int], since: int | None = None
) -> pd.DataFrame:
    """Returns the rows in order of time. A date's rows add up to the portfolio.

    `last_actions` are the orders at the last closes, which nothing has filled yet.
    """
    basket, config, parts = portfolio.basket, portfolio.config.each(), []
    for symbol, bars in basket.instruments.items():
        action, fill = np.full((2, len(bars)), np.nan)
        position, cost, net = np.zeros((3, len(bars)))
        if run := books.runs.get(symbol):
            rows = books.rows[symbol]
            action[rows], fill[1:][rows] = run.action, _fill_prices(bars, config[symbol], run, rows)
            position[1:][rows], cost[1:][rows] = run.position, run.cost + run.carry
            net[1:][rows] = run.net
            position[-1] *= symbol not in basket.delisted
        action[-1:] = last_actions.get(symbol, np.nan)
        columns: dict[str, object] = {"time": bars.time}
        columns |= {} if basket.alone else {"symbol": symbol}
        columns |= {"action": action, "position": position + 0.0, "fill_price": fill}
        table = pd.DataFrame(columns | {"cost": cost, "net_return": net + 0.0})
        parts.append(table[0 if since is None else bars.row_at(since) :])
    table = pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)
    times, places = np.unique(table["time"], return_inverse=True)
    written = pd.array(iso_times(times), dtype="str").take(places)
    return table.assign(time=written, action=table["action"].astype("Int64"))


def _fill_prices(bars: Bars, config: MarketConfig, run: Backtest, rows: slice) -> Floats:
    opens = bars.open[1:][rows]
    prices = opens
    for slot, fill in enumerate(() if config.scaled else Quotes(bars, config).fills()):
        prices = np.where(run.slot == slot, fill.price[rows], prices)
    # Where sizing traded at the open too, the price is the mean of both fills, by size.
    with np.errstate(invalid="ignore"):
        return prices + (opens - prices) * np.abs(run.resized) / run.turnover
