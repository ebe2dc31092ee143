"""Do an agent's defaults find edges of several kinds and strengths? The defaults were tuned here.

Give the keys of a study file as JSON to try others: `'{"space": {"gamma": 0.95}}'`.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import trials
from benchmarks.common import planned
from benchmarks.markets import edged_market
from trials.market.env.dimensions import TradingConfig
from trials.market.env.environments import market_shape
from trials.market.env.ledger import Market
from trials.market.evaluation.backtest import joined_books, stretch_bars, walk
from trials.market.io.reader import read_bars
from trials.maths.performance import sharpe
from trials.rl.export.weights import read_policy

EDGES = (
    ("momentum", 0.2),
    ("reversal", 0.15),
    ("trend", 0.08),
    ("non-linear", 0.2),
    ("feature", 0.2),
    ("momentum", 0.08),
)
FIRST_SEED, BARS, FRESH_BARS = 201, 20_000, 60_000


def share_found(kind: str, strength: float, seed: int, keys: dict, folder: Path) -> float:
    """Of the reference Sharpe, by one trial's policy on fresh bars."""
    features = ["signal", "decoy"] if kind == "feature" else []
    edged_market(kind, strength, BARS, seed)[0].to_parquet(folder / "bars")
    task = {"kind": "market", "data": "bars", "features": features, **keys.get("task", {})}
    work = planned({**keys, "task": task}, folder).model_copy(update={"folder": folder})
    *_, last = trials.run(work)
    table, reference = edged_market(kind, strength, FRESH_BARS, seed + 1_000)
    fresh = Market.of(read_bars(table, features=features).bars, work.task.config)
    shape, bars = market_shape(fresh.config), stretch_bars(64, FRESH_BARS)
    policy = read_policy(
        folder / last.checkpoint, work.agent, work.config, shape, work.training.width
    )
    net = joined_books(fresh, TradingConfig(**work.params), bars, *walk(policy, fresh, bars)).net
    return sharpe(net, work.task.config.bars_per_year) / reference


def main() -> None:
    for text in sys.argv[1:] or [
        f'{{"agent": "{agent}"}}' for agent in ("rainbow", "ppo", "impala")
    ]:
        with tempfile.TemporaryDirectory() as scratch:
            shares = [
                share_found(*edge, seed, json.loads(text), Path(scratch))
                for seed, edge in enumerate(EDGES, FIRST_SEED)
            ]
        each = ", ".join(
            f"{kind} {size}: {share:.0%}" for (kind, size), share in zip(EDGES, shares, strict=True)
        )
        print(f"{text}: {statistics.fmean(shares):.0%} ({each})", flush=True)


if __name__ == "__main__":
    main()
