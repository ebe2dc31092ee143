"""What users do today: `python -m benchmarks.peer_study FOLDER DEADLINE`.

Optuna's TPE and median pruner around Stable-Baselines3's DQN, with the steps, epochs, layers and
batch of our defaults. It is lent our batched scoring, and keeps its best epoch, as we do.
"""

import math
import sys
import time
from pathlib import Path

import optuna
import torch

from benchmarks.common import planned
from benchmarks.peer import greedy, peer_for
from trials.market.session import MarketSession
from trials.rl.runtime import tune_process


def main(folder: Path, deadline: float) -> None:
    tune_process()
    work = planned({"task": {"kind": "market", "data": "bars.csv"}}, folder)
    task, training, best = (
        MarketSession(work.task, work, torch.device("cpu")),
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


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
