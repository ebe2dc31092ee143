"""How good a policy does each side find in a given time?

Ours is the default study. The peer is Optuna's TPE and median pruner around Stable-Baselines3's
DQN, on our own vectorised task. Each runs on one core, start-up included, and its chosen policy
is judged on fresh bars from the generator of the market.
"""

import argparse
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import Targets, hpo, hpo_json, planned
from benchmarks.markets import write_market
from benchmarks.peer import greedy, peer_for
from hpo import load_policy
from trials.bars.reader import read_bars
from trials.maths.performance import sharpe
from trials.runtime import tune_process
from trials.tasks.market.backtest import straight_through
from trials.tasks.market.ledger import Market

# The share of each return that carries over, and a seed. No default was chosen on this generator.
MARKETS = ((0.2, 701), (0.25, 702), (-0.2, 703), (0.15, 704))
FRESH_BARS = 60_000
TASK = {"task": {"kind": "market", "data": "bars.csv"}}


def ours(folder: Path, minutes: float, first: int) -> float:
    """`budget.time` counts from the first trial, so what comes before and after is taken off it."""
    spec = {**TASK, "name": f"ours-{minutes:g}", "budget": {"time": minutes * 60 - 6}}
    started = time.monotonic()
    study = hpo("run", spec, folder, "--workers", 1)
    took = time.monotonic() - started
    hpo_json(folder, "export", spec["name"], "-o", folder / spec["name"])
    fresh = folder / "fresh.csv"
    score = (
        load_policy(folder / spec["name"])
        .predict(fresh, start=read_bars(fresh).bars.timestamp(first))
        .sharpe
    )
    print(
        f"  ours took {took:.0f} s for {sum(study['trials'].values())} trials: {score:.2f}",
        flush=True,
    )
    return score


def theirs(folder: Path, minutes: float, first: int) -> float:
    deadline = time.time() + minutes * 60
    subprocess.run(
        [sys.executable, "-m", "benchmarks.peer_study", folder, str(deadline)], check=True
    )
    work = planned(TASK, folder)
    peer = peer_for(work)
    peer.q_net.load_state_dict(torch.load(folder / "peer.pt", weights_only=True))
    terms = work.task.terms
    market = Market.of(read_bars(folder / "fresh.csv").bars, terms, np.float64)
    return sharpe(
        straight_through(greedy(peer), market, work.params, first).net, terms.bars_per_year
    )


def contest(phi: float, seed: int, scale: float, cores: "queue.Queue[int]") -> list[float]:
    """Shares of the reference Sharpe: ours in 1 minute, the peer's in 10, and ours in 5."""
    core = cores.get()
    os.sched_setaffinity(0, {core})  # Of this thread, and of the processes that it starts.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_market(folder / "bars.csv", seed, phi=phi)
        known = write_market(folder / "fresh.csv", seed + 1_000, phi=phi, count=FRESH_BARS)
        # The generator gives the reference on the last two fifths.
        reference, first = statistics.fmean(known.values()), int(0.6 * FRESH_BARS)
        turns = ((ours, 1), (theirs, 10), (ours, 5))
        shares = [side(folder, minutes * scale, first) / reference for side, minutes in turns]
    cores.put(core)
    print(
        f"phi {phi}, reference {reference:.2f}: " + ", ".join(f"{each:.0%}" for each in shares),
        flush=True,
    )
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="Multiplies every time budget.")
    scale, targets, cores = parser.parse_args().scale, Targets(), queue.Queue()
    tune_process()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    with ThreadPoolExecutor(cores.qsize()) as pool:
        shares = np.array(list(pool.map(lambda market: contest(*market, scale, cores), MARKETS)))
    quick, peer, longer = (
        f"{each.mean():.0%} ({each.min():.0%} to {each.max():.0%})" for each in shares.T
    )
    targets.check(
        shares[:, 0].mean() >= shares[:, 1].mean(), f"in 1 minute {quick}; the peer in 10, {peer}"
    )
    targets.check(shares[:, 2].mean() >= 0.85, f"in 5 minutes {longer}, against 85%")
    targets.exit()


if __name__ == "__main__":
    main()
