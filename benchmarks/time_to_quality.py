"""How good a policy does each side find in a given time?

Ours is the default study. The peer is Optuna's TPE and median pruner around Stable-Baselines3's
DQN, on our own vectorised task. Each runs on one core, start-up included, and its chosen policy
is judged on fresh bars from the generator of the market.
"""

import argparse
import math
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import optuna
import torch

from benchmarks.common import Saved, Targets, hpo, hpo_json, planned
from benchmarks.markets import write_market
from benchmarks.peer import greedy, peer_for
from hpo import load_policy
from trials.market.env.dimensions import TradingConfig
from trials.market.env.ledger import Market
from trials.market.evaluation.backtest import straight_through
from trials.market.io.reader import read_bars
from trials.market.session import MarketSession
from trials.maths.performance import sharpe
from trials.rl.runtime import tune_process

# The share of each return that carries over, and a seed. No default was chosen on this generator.
MARKETS = ((0.2, 701), (0.25, 702), (-0.2, 703), (0.15, 704))
FRESH_BARS = 60_000
TASK = {"task": {"kind": "market", "data": "bars.csv"}}


def ours(folder: Path, minutes: float, first: int) -> dict[str, float]:
    """`budget.time` counts from the first trial, so what comes before and after is taken off it."""
    spec = {**TASK, "name": f"ours-{minutes * 60:.0f}", "budget": {"time": minutes * 60 - 6}}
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
    return {"sharpe": score, "seconds": took, "trials": sum(study["trials"].values())}


def _peer_study(folder: Path, deadline: float) -> None:
    """It has our steps, epochs, layers, batch and batched scoring, and keeps its best epoch."""
    tune_process()
    work = planned(TASK, folder)
    task, training, best = (
        MarketSession(work.problem, work, torch.device("cpu")),
        work.training,
        -math.inf,
    )

    def objective(trial: optuna.Trial) -> float:
        peer = peer_for(
            work.model_copy(update={"seed": trial.number}),
            learning_rate=trial.suggest_float("learning_rate", 1e-5, 2e-3, log=True),
            gamma=1 - trial.suggest_float("one_minus_gamma", 0.005, 0.1, log=True),
            exploration_fraction=trial.suggest_float("exploration_fraction", 0, 0.5),
            exploration_final_eps=trial.suggest_float("exploration_final_eps", 0, 0.2),
            target_update_interval=trial.suggest_int(
                "target_update_interval", 100, 20_000, log=True
            ),
        )
        scores = []

        def after_step(*_: object) -> bool:
            """One call of `learn`, so that its schedules span the whole trial."""
            nonlocal best
            if peer.num_timesteps >= (len(scores) + 1) * training.steps / training.epochs:
                scores.append(task.judge(task.play(greedy(peer), bool)).score)
                if scores[-1] > best:
                    best = scores[-1]
                    torch.save(peer.q_net.state_dict(), folder / "peer.pt")
                trial.report(scores[-1], len(scores))
                if trial.should_prune():
                    raise optuna.TrialPruned
            return time.time() < deadline

        peer.learn(training.steps, callback=after_step)
        return max(scores, default=0.0)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=training.epochs // 3),
    )
    study.optimize(objective, timeout=deadline - time.time())
    print(
        f"  the peer ran {len(study.trials)} trials; its best on validation was {best:.2f}",
        flush=True,
    )


def theirs(folder: Path, minutes: float, first: int) -> dict[str, float]:
    deadline = time.time() + minutes * 60
    with get_context("spawn").Pool(1) as pool:
        pool.apply(_peer_study, (folder, deadline))
    work = planned(TASK, folder)
    peer = peer_for(work)
    peer.q_net.load_state_dict(torch.load(folder / "peer.pt", weights_only=True))
    terms = work.problem.config
    market = Market.of(read_bars(folder / "fresh.csv").bars, terms, np.float64)
    net = straight_through(
        greedy(peer), market, TradingConfig.model_validate(work.params), first
    ).net
    return {"sharpe": sharpe(net, terms.bars_per_year)}


TURNS = {"quick": (ours, 0.5), "peer": (theirs, 10), "longer": (ours, 5)}


def contest(phi: float, seed: int, options: argparse.Namespace, saved: Saved) -> list[float]:
    """Each turn's share of the reference Sharpe."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_market(folder / "bars.csv", seed, phi=phi)
        known = write_market(folder / "fresh.csv", seed + 1_000, phi=phi, count=FRESH_BARS)
        # The generator gives the reference on the last two fifths.
        reference, first = statistics.fmean(known.values()), int(0.6 * FRESH_BARS)
        shares = []
        for name in options.turns:
            side, minutes = TURNS[name]
            measure = partial(side, folder, minutes * options.scale, first)
            shares.append(saved.once(f"phi {phi}, {name}", measure)["sharpe"] / reference)
    print(f"phi {phi}: " + ", ".join(f"{each:.0%}" for each in shares), flush=True)
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="Multiplies every time budget.")
    parser.add_argument("--turns", nargs="+", choices=TURNS, default=list(TURNS))
    parser.add_argument("--save", type=Path, help="A file of results, from which a run resumes.")
    options, targets, cores = parser.parse_args(), Targets(), list(os.sched_getaffinity(0))
    tune_process()
    saved = Saved(options.save)
    # Each thread keeps to a core, and so do the processes that it starts.
    with ThreadPoolExecutor(
        len(cores), initializer=lambda: os.sched_setaffinity(0, {cores.pop()})
    ) as pool:
        found = list(pool.map(lambda market: contest(*market, options, saved), MARKETS))
    means = dict(zip(options.turns, np.mean(found, axis=0), strict=True))
    if means.keys() >= {"quick", "peer"}:
        quick, peer = means["quick"], means["peer"]
        targets.check(
            quick >= peer, f"in 30 seconds {quick:.0%}; the peer in 10 minutes, {peer:.0%}"
        )
    if "longer" in means:
        targets.check(means["longer"] >= 0.85, f"in 5 minutes {means['longer']:.0%}, against 85%")
    targets.exit()


if __name__ == "__main__":
    main()
