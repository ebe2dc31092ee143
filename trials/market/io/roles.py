"""Says which column holds what: the time, the prices and the rest."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from trials.common.errors import InputError, shown
from trials.market.io.columns import find_column, listed, most, sample_texts
from trials.market.io.headers import looks_like_time
from trials.market.io.hints import Hints
from trials.market.io.numbers import Numbers, is_numeric
from trials.market.io.table import Table
from trials.market.io.vocabulary import LOOSE_CLOSE, ResultFormatter, meaning, plain

_PRICES = ("open", "high", "low", "close")
_BESIDE_THE_CLOSE = ("open", "high", "low", "adj_close", "volume")
_MOSTLY = 0.9

_CLOCK = re.compile(r"((1899|1900|1970)-..-..[ T])?\d{1,2}[:h]\d\d")
_CALENDAR = ("year", "month", "day")


def _in_order(texts: list[str]) -> bool:
    steps = np.diff([float(each) for each in texts if each.isascii() and each.isdigit()])
    return bool(max((steps >= 0).sum(), (steps <= 0).sum()) >= _MOSTLY * len(steps))


def time_columns(table: Table, hints: Hints) -> list[int]:
    if (given := hints.columns.get("time")) is not None:
        wanted = given if isinstance(given, tuple) else (given,)
        chosen = [find_column(table, each, "task.columns.time") for each in wanted]
        return chosen if len(chosen) > 1 else _with_clock(table, chosen)
    names = [plain(name) for name in table.names]
    if set(_CALENDAR) <= set(names) and "date" not in names:
        return _with_clock(table, [names.index(each) for each in _CALENDAR])
    meanings = [meaning(name) for name in table.names]
    named = [at for at, found in enumerate(meanings) if found and found.role == "time"]
    standing = {}
    for at in dict.fromkeys([*named, *range(min(len(names), 12)), len(names) - 1]):
        texts, found = sample_texts(table, at), meanings[at]
        # A large volume looks like an epoch too, but it keeps to no order.
        stray = (
            at not in named
            and most([each.isdigit() for each in texts])
            and not _in_order(texts[:50])
        )
        if most([looks_like_time(each) for each in texts[:50]]) and not stray:
            ending = at in named and found is not None and bool(found.decoration & {"close", "end"})
            # Of a date and a timestamp, the finer; a column that is not so named comes last.
            finer = len(set(texts)) > len(texts) / 2
            unnamed = at not in named and (not most([each.isdigit() for each in texts]), -at)
            maybe_clock = most([len(each) <= 6 for each in texts])
            standing[at] = (not maybe_clock, at in named, finer, not ending, unnamed, -at)
    if standing:
        return _with_clock(table, [max(standing, key=standing.__getitem__)])
    if not named:
        raise InputError(
            f"no column holds the time; its columns are {listed(table)}. Name it in task.columns "
            "(--column time=NAME), with task.date_format if it is spelt in an unusual way."
        )
    return _with_clock(table, named[:1])


def _with_clock(table: Table, date: list[int]) -> list[int]:
    """Adds the column with the time of day, where the dates have none."""
    dates = sample_texts(table, date[0])
    timed = r"\d:\d\d|\d{9}|[ T]\d{4}\d*$|[AP]M$"
    if any(
        re.search(timed, re.sub(r"[ T]0?0:00(:00(\.0+)?)?$|, \d{4}$| \d{4}$", "", each))
        for each in dates[:200]
        if looks_like_time(each)
    ):
        return date
    for at in (each for each in range(min(len(table.names), 40)) if each not in date):
        texts, found = sample_texts(table, at), meaning(table.names[at])
        named = (
            found is not None
            and found.role == "time"
            and plain(table.names[at]) not in ("day", "period")
        )
        # In a file with no header, only a repeated date shows that a whole number is its clock.
        follows = not table.names[at] and at == date[-1] + 1 and len(set(dates)) < len(dates) / 2
        digits = most(
            [
                re.fullmatch(r"\d{1,9}|0\.\d+", each)
                and not (len(each) == 8 and looks_like_time(each))
                for each in texts
            ]
        )
        if most([_CLOCK.match(each) for each in texts]) or (digits and (named or follows)):
            return [*date, at]
    return date


class Roles:
    """Finds the columns of prices and volume, among those that are not `taken`."""

    def __init__(self, table: Table, hints: Hints, taken: Sequence[int]) -> None:
        self._table, self._hints = table, hints
        self.found: dict[str, int] = {}
        self.notes: list[str] = []
        self._settled = set(hints.columns)
        for role, given in hints.columns.items():
            if role not in ("time", "symbol") and given != "none":
                assert not isinstance(given, tuple)
                self.found[role] = find_column(table, given, f"task.columns.{role}")
        self._free = [
            at for at in range(len(table.names)) if at not in (*taken, *self.found.values())
        ]
        if hints.symbol and (own := [at for at in self._free if self._is_of(at, hints.symbol)]):
            self._free = own
            if len(own) == 1 and not meaning(table.names[own[0]]):
                self.found.setdefault("close", own[0])
        self._by_names()

    def _is_of(self, column: int, symbol: str) -> bool:
        alone = rf"(?<![^\W_]){re.escape(plain(symbol))}(?![^\W_])"
        return re.search(alone, plain(self._table.full_name(column))) is not None

    def _candidates(self, role: str) -> dict[int, ResultFormatter]:
        meanings = {at: meaning(self._table.names[at]) for at in self._free}
        return {at: found for at, found in meanings.items() if found and found.role == role}

    def _by_names(self) -> None:
        table = self._table
        if "close" not in self.found:
            closes = self._candidates("close")
            plainly = {at: found for at, found in closes.items() if found.rank < LOOSE_CLOSE}
            closes = plainly or self._candidates("adj_close") or closes
            filled = {at: m for at, m in closes.items() if sample_texts(table, at)} or closes
            ranks = {at: (bool(found.decoration), found.rank) for at, found in filled.items()}
            best = [at for at in ranks if ranks[at] == min(ranks.values())]
            if rivals := [
                at for at in best if not table.columns[at].equals(table.columns[best[0]])
            ]:
                one, other = (shown(table.full_name(at)) for at in (best[0], rivals[0]))
                raise InputError(
                    f"both {one} and {other} could be the close. "
                    "Choose an instrument with task.symbol (--symbol), or a "
                    f"column with task.columns (--column close={best[0] + 1}). For a basket, set "
                    "task.symbols (--symbols) to all."
                )
            if best:
                self.found["close"] = best[0]
        close = self.found.get("close")
        own = meaning(table.names[close]) if close is not None else None
        decoration = own.decoration if own else frozenset()
        if own and own.role == "adj_close":  # Then only adjusted prices go with it.
            decoration |= {"adj", "adjusted"}
        qualifier = table.qualifiers[close] if close is not None and table.qualifiers else ""
        for role in (each for each in _BESIDE_THE_CLOSE if each not in self._settled):
            fitting = {
                at: (
                    bool(table.qualifiers) and table.qualifiers[at] != qualifier,
                    role == "volume" and set(sample_texts(table, at)) <= {"0", "0.0"},
                    len(found.decoration ^ decoration),
                    found.rank,
                )
                for at, found in self._candidates(role).items()
                if at != close and (role == "volume" or self._goes_with(found, own, decoration))
            }
            if fitting:
                self.found[role] = min(fitting, key=fitting.__getitem__)

    @staticmethod
    def _goes_with(
        found: ResultFormatter, close: ResultFormatter | None, decoration: frozenset[str]
    ) -> bool:
        if close and close.role == "adj_close" and not found.decoration & {"adj", "adjusted"}:
            return False
        return found.decoration <= decoration

    @property
    def incomplete(self) -> bool:
        """Says whether the close is missing, or only two or three of the four prices were found.

        One price alone is a file of closes, and the columns beside it may be anything.
        """
        return "close" not in self.found or 1 < len(set(self.found) & set(_PRICES)) < len(_PRICES)

    def by_values(self, times: np.ndarray, spared: Collection[int]) -> None:
        """Finds the columns by their values, leaving those in `spared` alone.

        It serves a file with no header, or one in a language that the vocabulary lacks.
        """
        table = self._table
        usable = sorted(set(self._free) - set(spared) | set(self.found.values()))[:40]
        numeric = [at for at in usable if is_numeric(table, at) and not _counts_rows(table, at)]
        unknown = [at for at in numeric if at not in self.found.values()]
        if len(unknown) == 1 and not set(self.found) & set(_PRICES):
            self.found["close"] = unknown[0]
            return
        rows = np.argsort(times[:2_000], kind="stable")
        numbers = Numbers(table.only(np.arange(len(table)) < 2_000), numeric, self._hints.decimal)
        values = {at: numbers.attempt(at)[0][rows] for at in numeric}
        for first in range(len(numeric) - 3):
            bar = _as_bar({at: values[at] for at in numeric[first : first + 4]})
            if (
                bar
                and all(at in unknown or self.found.get(role) == at for role, at in bar.items())
                and all(bar.get(r, at) == at for r, at in self.found.items())
            ):
                later = [
                    at
                    for at in numeric[first + 4 :]
                    if not _tracks(values[at], values[bar["close"]])
                ]
                if later and not (np.diff(values[later[0]]) > 0).all():
                    bar["volume"] = later[0]
                if set(bar) & set(_PRICES) <= self._settled | set(self.found):
                    return
                self.found = {r: at for r, at in bar.items() if r not in self._settled} | self.found
                told = ", ".join(f"{role} = {table.label(at)}" for role, at in self.found.items())
                self.notes.append(
                    f"Columns were told by their values: {told}. task.columns overrides it."
                )
                return
        if "close" in self.found:
            return
        raise InputError(
            f"no column is clearly the close; its columns are {listed(table)}. Name it in "
            "task.columns (--column close=NAME), or the instrument in task.symbol (--symbol). For "
            "a basket, set task.symbols (--symbols) to all."
        )


def _counts_rows(table: Table, column: int) -> bool:
    first = sample_texts(table, column)[:5]
    counting = (list(map(str, range(start, start + len(first)))) for start in (0, 1))
    return column == 0 and first in counting


def _tracks(values: np.ndarray, close: np.ndarray) -> bool:
    """Says whether `values` follow the close, as an adjusted close or an average price does."""
    ratios = values / close
    return bool(np.mean(np.abs(np.diff(ratios)) < 0.02 * np.abs(ratios[1:])) > _MOSTLY)


def _as_bar(columns: dict[int, np.ndarray]) -> dict[str, int] | None:
    """Assigns four columns to the four prices, or returns None if they form no bars.

    One is nearly always the highest and one the lowest; the open is nearer to the last close.
    """
    keys, prices = list(columns), np.array(list(columns.values()))
    prices = prices[:, (prices > 0).all(0)]
    if prices.shape[1] < 2 or np.median(prices.max(0) / prices.min(0)) > 1.5:
        return None
    tops, bottoms = (prices == prices.max(0)).mean(1), (prices == prices.min(0)).mean(1)
    high, low = int(tops.argmax()), int(bottoms.argmax())
    if high == low or min(tops[high], bottoms[low]) < _MOSTLY:
        return None
    opening, close = (at for at in range(4) if at not in (high, low))
    gaps = [
        np.abs(prices[a, 1:] - prices[b, :-1]).mean()
        for a, b in ((opening, close), (close, opening))
    ]
    if gaps[1] < 0.8 * gaps[0]:
        opening, close = close, opening
    return dict(zip(_PRICES, (keys[at] for at in (opening, high, low, close)), strict=True))
