"""Finds each instrument's costs in a study file."""

import re

from trials.bars.basket_reader import listing
from trials.bars.hints import QUOTE_SYMBOLS
from trials.bars.symbols import symbol_key, ticker_of
from trials.errors import InputError, suggestion
from trials.tasks.market.spec import MarketSpec

COSTS = ("fee_bps", "spread_bps", "tick_size")
_DEFAULT = "default"


def _spelt(symbol: str) -> str:
    """Folds what a symbol may lose on its way: case, leading zeros and, in an upload, its marks."""
    return re.sub(r"[\W_]+", "_", symbol_key(symbol)).strip("_")


class Costs:
    """Looks up each instrument's costs, where the study file gives them by symbol."""

    def __init__(self, task: MarketSpec, symbols: list[str]) -> None:
        self.warnings: list[str] = []
        self.of: dict[str, dict[str, float | None]] = {symbol: {} for symbol in symbols}
        tickers = [*dict.fromkeys(map(ticker_of, symbols))]
        for key in COSTS:
            given = getattr(task, key)
            found = self._look_up(key, given, tickers) if isinstance(given, dict) else {}
            for symbol, own in self.of.items():
                own[key] = found.get(ticker_of(symbol)) if isinstance(given, dict) else given

    def _look_up(self, key: str, given: dict[str, float], symbols: list[str]) -> dict[str, float]:
        # A name that is one instrument's own says nothing of another, spelt in another case.
        folded = {_spelt(name): cost for name, cost in given.items() if name not in symbols}
        usual, known = folded.get(_spelt(_DEFAULT)), set(map(_spelt, symbols))
        if switches := given.keys() & {"True", "False"}:
            raise InputError(f"task.{key} names {switches.pop()}. {QUOTE_SYMBOLS}.")
        lacking = [
            symbol for symbol in symbols if symbol not in given and _spelt(symbol) not in folded
        ]
        strays = [name for name in given if _spelt(name) not in {*known, _spelt(_DEFAULT)}]
        if lacking and usual is None and key != "tick_size":  # A tick can be measured.
            hint = f" {suggestion(lacking[0][:100], strays[:600])}" if strays else ""
            raise InputError(
                f"task.{key} has no cost for {listing(lacking)}. Add each, or add "
                f"`{_DEFAULT}: NUMBER` for all that it does not name.{hint}"
            )
        if lacking and strays:
            self.warnings.append(
                f"task.{key} names {listing(strays)}, which the bars do not hold, and not "
                f"{listing(lacking)}. Check the spelling."
            )
        costs = {symbol: given.get(symbol, folded.get(_spelt(symbol), usual)) for symbol in symbols}
        return {symbol: cost for symbol, cost in costs.items() if cost is not None}
