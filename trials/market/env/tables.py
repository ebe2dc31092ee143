"""Precomputes all that follows from the bars alone, and shares one copy among the workers."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from safetensors import safe_open

from trials.common.contract import TABLES_SUFFIX
from trials.common.files import replacing
from trials.market.data.basket import ALONE, Basket
from trials.market.data.series import Bars, Floats, trailing_sum
from trials.market.env import orders
from trials.market.env.config import LOOKBACK, MarketConfig
from trials.market.env.features import observations, stale, trailing_deviation

_LEAST_VOLATILITY = 0.002
# Smaller bars take less time to work through than to share.
SHARED_FROM_BYTES = 10_000_000
_PIECE = 1 << 16
_WAIT_SECONDS = 60
# Raise this when the same bars and config would give other tables, so that none is reused.
_RULES = 3


def own_sizes(bars: Bars, config: MarketConfig) -> Floats:
    """Returns the position at full exposure that each close would get with all of the equity."""
    if config.volatility_target is None or not len(bars):
        return np.ones(len(bars))
    volatility = trailing_deviation(bars, config) * config.bars_per_year**0.5
    measured = trailing_sum(stale(bars), LOOKBACK) < LOOKBACK // 2
    return measured * config.volatility_target / np.maximum(volatility, _LEAST_VOLATILITY)


def allocate(
    basket: Basket, config: MarketConfig, own: Mapping[str, Floats], limit: float
) -> dict[str, Floats]:
    """Gives each live instrument an equal share of its `own` sizes, within the cap on leverage.

    The result will be multiplied by `limit`, the policy's position limit.
    """
    times = {symbol: bars.time for symbol, bars in basket.instruments.items()}
    traded = {symbol: time for symbol, time in times.items() if len(time) > config.lookback}
    starts = np.sort([time[config.lookback] for time in traded.values()])
    ends = np.sort([time[-1] for symbol, time in traded.items() if symbol in basket.delisted])
    sizes = {}
    for symbol, time in times.items():
        live = np.searchsorted(starts, time, "right") - np.searchsorted(ends, time, "left")
        sizes[symbol] = own[symbol] / np.maximum(live, 1)
        sizes[symbol][: config.lookback] = 0
    if config.leverage is None:
        return sizes
    # The band lets a position outgrow a size that shrinks, and the cap must hold even then.
    cap = config.leverage / limit / (1 + config.no_trade_band * config.scaled)
    if len(sizes) == 1:
        return {symbol: size.clip(max=cap) for symbol, size in sizes.items()}
    return _capped(basket, sizes, cap)


def _capped(basket: Basket, sizes: dict[str, Floats], cap: float) -> dict[str, Floats]:
    """Shrinks all sizes alike, so that full exposure in every instrument stays within `cap`.

    An instrument whose market is shut keeps its size, and the others make do with the rest.
    """
    lengths = [len(size) for size in sizes.values()]
    ends = np.cumsum(lengths)
    time = np.concatenate([bars.time for bars in basket.instruments.values()])
    flat, owner = np.concatenate(list(sizes.values())), np.repeat(np.arange(len(sizes)), lengths)
    flat[ends[[symbol in basket.delisted for symbol in sizes]] - 1] = 0
    order = np.argsort(time, kind="stable")
    wanted, held = np.zeros((2, len(sizes)))
    for rows in np.split(order, np.flatnonzero(np.diff(time[order])) + 1):
        closing, asked = owner[rows], flat[rows]
        wanted[closing], held[closing] = asked, 0
        if total := asked.sum():
            share = min(1, cap / wanted.sum(), max(0, cap - held.sum()) / total)
            flat[rows] = held[closing] = asked * share
    return dict(zip(sizes, np.split(flat, ends[:-1]), strict=True))


class Tables(NamedTuple):
    features: NDArray[np.float32]  # [bars, observation size]
    fills: NDArray[Any]  # [bars, slots, 3]: share, gain and cost rate
    next_return: NDArray[Any]  # [bars]
    size: NDArray[Any]  # [bars]: the position at full exposure, were the instrument alone

    def rows(self, first: int, end: int) -> "Tables":
        return Tables(*(table[first:end] for table in self))


def _shapes(count: int, config: MarketConfig) -> list[tuple[int, ...]]:
    return [(count, config.observation_size), (count, orders.slots(config), 3), (count,), (count,)]


def build_tables(
    bars: Bars | Basket, config: MarketConfig, dtype: DTypeLike = np.float32
) -> Tables:
    """Returns the tables of the bars. A basket's instruments follow one another in them."""
    basket = bars if isinstance(bars, Basket) else Basket({ALONE: bars})
    types = (np.float32, dtype, dtype, dtype)
    tables = Tables(*map(np.zeros, _shapes(basket.rows, config), types))
    _fill_each(tables, basket, config)
    return tables


def _fill_each(tables: Tables, basket: Basket, config: MarketConfig) -> None:
    first, own = 0, config.each()
    for symbol, bars in basket.instruments.items():
        if len(bars) > 1:
            _fill(tables.rows(first, first + len(bars)), bars, own[symbol])
        first += len(bars)


def _fill(tables: Tables, bars: Bars, config: MarketConfig) -> None:
    """Fills the tables a piece at a time, which stays in the cache and needs little more memory."""
    tables.next_return[:-1] = bars.returns[1:]
    for first in range(0, len(bars), _PIECE):
        start = max(0, first - config.lead)
        piece, skipped = bars[start : first + _PIECE + 1], first - start
        rows = tables.features[first : first + _PIECE]
        rows[:] = observations(piece, config)[skipped : skipped + len(rows)]
        tables.size[first : first + _PIECE] = own_sizes(piece, config)[
            skipped : skipped + len(rows)
        ]
        columns = [
            (fill.share, (piece.close[1:] - fill.price) / piece.close[:-1], fill.cost_rate)
            for fill in orders.Quotes(piece, config).fills()
        ]
        tables.fills[first : start + len(piece) - 1] = np.moveaxis(np.array(columns), 2, 0)[
            skipped:
        ]


def load_tables(path: Path, config: MarketConfig) -> Tables:
    """Returns the tables of the bars in `path`.

    Large ones are memory-mapped from a file that the first worker writes.
    """
    if path.stat().st_size < SHARED_FROM_BYTES:
        return build_tables(Basket.load(path), config)
    key = hashlib.sha256(f"{config.model_dump_json()} {_RULES}".encode())
    shared = path.with_name(f"{path.stem}-{key.hexdigest()[:16]}{TABLES_SUFFIX}")
    with safe_open(path, framework="numpy") as saved:
        size = saved.get_slice("close").get_shape()[0] * _row_bytes(config)
    with _in_turn(shared):
        if not shared.exists() or shared.stat().st_size != size:
            basket = Basket.load(path)
            with replacing(shared) as temporary:
                with temporary.open("wb") as file:
                    # A full disk must fail here, and not with SIGBUS in the middle of a write.
                    zeros = bytes(_PIECE * _row_bytes(config))
                    for first in range(0, basket.rows, _PIECE):
                        file.write(zeros[: (basket.rows - first) * _row_bytes(config)])
                _fill_each(_mapped(temporary, config, "r+"), basket, config)
    return _mapped(shared, config, "c")


@contextmanager
def _in_turn(shared: Path) -> Iterator[None]:
    """Waits for a worker that is building the same tables, which only saves doing it twice.

    So it goes on alone if that worker is frozen, or if the disk has no locks.
    """
    from filelock import FileLock

    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            held.enter_context(FileLock(f"{shared}.lock", _WAIT_SECONDS, fallback_to_soft=False))
        yield


def _row_bytes(config: MarketConfig) -> int:
    return 4 * sum(math.prod(shape) for shape in _shapes(1, config))


def _mapped(path: Path, config: MarketConfig, mode: Literal["r+", "c"]) -> Tables:
    shapes = _shapes(path.stat().st_size // _row_bytes(config), config)
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = np.split(np.memmap(path, np.float32, mode), ends[:-1])
    return Tables(*(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)))
