"""Does search find, name and avoid a fault, and blame nothing when failures are random?

In half of the studies the trainer resumes, and so has trials paused.
"""

import argparse
import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pool
from pathlib import Path

from benchmarks.common import Saved, Targets
from benchmarks.simulation import Simulation
from hpo.schemas.run import Stop
from trials.common.contract import Epoch, Params
from trials.rl.work import Assignment

TRIALS, SETTLED = 100, 40
_BATCH = 20


@dataclass(frozen=True)
class Fault:
    param: str | None
    strikes: Callable[[Params], bool]
    chance: float = 0.4
    out_of_memory: bool = False
    lure: float = 0.0
    """Added to the score of the trials that survive it."""
    any_epoch: bool = False
    """It is a crash at a random epoch, which a trial that was pruned earlier never meets."""


def _is_c51(params: Params) -> bool:
    return params["value_head"] == "c51"


FAULTS = {
    "c51": Fault("value_head", _is_c51),
    "c51, survivors score best": Fault("value_head", _is_c51, lure=0.3),
    "attention": Fault("encoder", lambda params: params["encoder"] == "attention"),
    "use_dueling false": Fault("use_dueling", lambda params: not params["use_dueling"]),
    "hidden 512": Fault("dueling_hidden_dim", lambda p: p["dueling_hidden_dim"] == 512, 0.4, True),
    "batch above 136": Fault("batch_size", lambda params: params["batch_size"] > 136, 0.4, True),
    "batch above 144, always": Fault("batch_size", lambda p: p["batch_size"] > 144, 1.0, True),
}
RANDOM = {"at epoch 2": False, "at any epoch": True}


def simulate(fault: Fault, seed: int, trials: int = TRIALS) -> Simulation:
    def trainer(trial: Assignment) -> Iterator[Epoch | Stop]:
        params, rng = trial.params, random.Random(trial.seed)
        exposed = fault.strikes(params)
        broken = exposed and rng.random() < fault.chance
        level = (
            1 - abs(math.log10(params["learning_rate"]) + 4.2) - 10 * abs(params["gamma"] - 0.98)
        )
        level += fault.lure * exposed + rng.gauss(0, 0.1)
        fatal = random.Random(-trial.seed - 1).randint(1, 8) if broken and fault.any_epoch else None
        broken &= not fatal
        for epoch in range(1, 9):
            if epoch == fatal:
                yield Stop("crashed", "simulated")
            if broken and fault.out_of_memory:
                yield Stop("out_of_memory", "simulated")
            score = level * epoch / (epoch + 1) + rng.gauss(0, 0.05)
            yield Epoch(epoch=epoch, score=score, grad_norm=0 if broken and epoch > 1 else 1)

    keys = {"budget": {"trials": trials}, "search": {"seed": seed}, "finalists": {"count": 0}}
    return Simulation(trainer, resumes=seed % 2 == 1, **keys).run()


def _outcome(name: str, seed: int, trials: int = TRIALS) -> tuple[int, list[str]]:
    chance = random.Random(seed).uniform(0.05, 0.3)
    everywhere = Fault(None, lambda _: True, chance, any_epoch=RANDOM.get(name, False))
    done = simulate(FAULTS.get(name, everywhere), seed, trials)
    late = sum(trial.state == "failed" for trial in done.trials[SETTLED:])
    return late, [finding.param for finding in done.study.progress.failures]


def _blames(name: str, trials: int, seed: int) -> bool:
    return bool(_outcome(name, seed, trials)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--studies", type=int, default=20)
    parser.add_argument("--random-studies", type=int, default=100)
    parser.add_argument("--random-trials", type=int, nargs="*", default=[TRIALS, 1_000])
    parser.add_argument("--save", type=Path, help="A file of results so far, to resume from.")
    options, targets = parser.parse_args(), Targets()
    first, count, saved = options.first_seed, options.studies, Saved(options.save)
    with Pool() as pool:
        for name, fault in FAULTS.items() if count else ():
            outcomes = pool.starmap(_outcome, [(name, first + at) for at in range(count)])
            healthy = 1 - sum(late for late, _ in outcomes) / count / (TRIALS - SETTLED)
            named = sum(fault.param in blamed for _, blamed in outcomes)
            claim = f"{healthy:.1%} of trials 40-99 healthy; named in {named} of {count}"
            targets.check(healthy >= 0.95 and named >= 0.75 * count, f"{name}: {claim}")

        def batch(name: str, trials: int, seeds: range) -> dict[str, int]:
            return {"blamed": sum(pool.map(partial(_blames, name, trials), seeds, 1))}

        seeds = range(first, first + options.random_studies)
        for trials, name in itertools.product(options.random_trials, RANDOM):
            label = f"{trials} trials that fail at random {name}"
            batches = [seeds[at : at + _BATCH] for at in range(0, len(seeds), _BATCH)]
            found = [saved.once(f"{label}, {b}", partial(batch, name, trials, b)) for b in batches]
            blamed = sum(each["blamed"] for each in found)
            targets.check(blamed <= len(seeds) / 10, f"{label}: {blamed} of {len(seeds)} blame")
    targets.exit()


if __name__ == "__main__":
    main()
