"""Does search find, name and avoid a fault, and blame nothing when failures are random?

In half of the studies the trainer resumes, and so has trials set aside.
"""

import argparse
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing import Pool

from benchmarks.common import Targets
from benchmarks.simulation import Simulation, simulated_plan
from hpo.domain.trial import Ending, Trial
from trials.contract import Epoch, Params

TRIALS, SETTLED = 100, 40


@dataclass(frozen=True)
class Fault:
    param: str | None
    strikes: Callable[[Params], bool]
    chance: float = 0.4
    out_of_memory: bool = False
    lure: float = 0.0
    """Added to the score of the trials that survive it."""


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
RANDOM = "at random, in 5% to 30% of trials"


def simulate(fault: Fault, seed: int) -> Simulation:
    def trainer(trial: Trial) -> Iterator[Epoch | Ending]:
        params, rng = trial.params, random.Random(trial.seed)
        exposed = fault.strikes(params)
        broken = exposed and rng.random() < fault.chance
        level = (
            1 - abs(math.log10(params["learning_rate"]) + 4.2) - 10 * abs(params["gamma"] - 0.98)
        )
        level += fault.lure * exposed + rng.gauss(0, 0.1)
        for epoch in range(1, 9):
            if broken and fault.out_of_memory:
                yield Ending("out_of_memory", "simulated")
            score = level * epoch / (epoch + 1) + rng.gauss(0, 0.05)
            yield Epoch(epoch=epoch, score=score, grad_norm=0 if broken and epoch > 1 else 1)

    plan = simulated_plan(budget={"trials": TRIALS}, search={"seed": seed})
    return Simulation(plan, trainer, resumes=seed % 2 == 1).run()


def _outcome(name: str, seed: int) -> tuple[int, list[str]]:
    everywhere = Fault(None, lambda _: True, chance=random.Random(seed).uniform(0.05, 0.3))
    done = simulate(FAULTS.get(name, everywhere), seed)
    late = sum(trial.state == "failed" for trial in done.trials[SETTLED:])
    return late, [finding.param for finding in done.study.tally.failures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--studies", type=int, default=20)
    parser.add_argument("--random-studies", type=int, default=100)
    options, targets = parser.parse_args(), Targets()
    with Pool() as pool:
        for name, fault in (*FAULTS.items(), (RANDOM, None)):
            count = options.studies if fault else options.random_studies
            seeds = range(options.first_seed, options.first_seed + count)
            outcomes = pool.starmap(_outcome, [(name, seed) for seed in seeds])
            if fault:
                healthy = 1 - sum(late for late, _ in outcomes) / count / (TRIALS - SETTLED)
                named = sum(fault.param in blamed for _, blamed in outcomes)
                claim = f"{healthy:.1%} of trials 40-99 healthy; named in {named} of {count}"
                targets.check(healthy >= 0.95 and named >= 0.75 * count, f"{name}: {claim}")
            else:
                clean = sum(not blamed for _, blamed in outcomes)
                targets.check(clean >= 0.9 * count, f"{name}: nothing blamed in {clean} of {count}")
    targets.exit()


if __name__ == "__main__":
    main()
