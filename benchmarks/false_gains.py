"""How often does a study claim a gain where no dimension matters, and find one where one does?

A simulated trainer's score is its seed's luck plus each epoch's. A trainer command's gain comes
from further seeds. A built-in agent's comes from the race's own seeds, scored again by the test:
here that keeps all of each seed's luck, and adds no error of its own, which is the worst case.
"""

import argparse
import random
from collections.abc import Iterator
from multiprocessing import Pool

from benchmarks.common import Targets
from benchmarks.simulation import Simulation, simulated_plan
from hpo.schemas.run import Trial
from hpo.search.gain import estimate_gain
from trials.common.contract import Epoch

SPACE = {name: {"low": 0.0, "high": 1.0, "default": 0.2} for name in "abcdef"}
BUDGETS = {"40 trials": {"trials": 40}, "the time of 32 trainings": {"time": 32 * 8}}


def luck(trial: Trial) -> float:
    return random.Random(f"luck {trial.seed}").gauss(0, 1)


def claims(budget: dict[str, int], effect: float, seed: int) -> tuple[bool, bool]:
    """Whether the gain is claimed on further seeds, and on the race's seeds tested again."""

    def level(trial: Trial) -> float:
        return effect * trial.params["a"] + luck(trial)

    def trainer(trial: Trial) -> Iterator[Epoch]:
        rng = random.Random(trial.seed)
        return (Epoch(epoch=n, score=level(trial) + rng.gauss(0, 0.5)) for n in range(1, 9))

    plan = simulated_plan(agent="none", space=SPACE, budget=budget, search={"seed": seed})
    done = Simulation(plan, trainer, resumes=True).run()
    gain, finals = done.result().tuning_gain, done.finals
    winner, defaults = finals.winner().source, finals.defaults
    if winner is defaults:
        return False, False
    # Where there is a test, the race gives the defaults their seeds too.
    theirs = [*finals.runs_of(defaults), *finals.runs_of(defaults, further=True)]
    theirs = theirs[: max(plan.spec.finalists.seeds, len(finals.runs_of(defaults)))]
    tested = estimate_gain(
        winner=list(map(level, finals.runs_of(winner))),
        defaults=list(map(level, theirs)),
        best_of=len(finals.entrants) - 1,
    )
    return bool(gain and gain.low > 0), tested.low > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=300)
    count, targets = parser.parse_args().studies, Targets()
    with Pool() as pool:
        for name, budget in BUDGETS.items():
            found = pool.starmap(claims, [(budget, 0, seed) for seed in range(count)])
            for how, claimed in zip(
                ("further seeds", "a test"), zip(*found, strict=True), strict=True
            ):
                share = sum(claimed) / count
                targets.check(share <= 0.1, f"{name}, by {how}: {share:.1%} claim a false gain")
            real = pool.starmap(claims, [(budget, 4, seed) for seed in range(count // 3)])
            share = sum(further for further, _ in real) / len(real)
            print(f"{name}: {share:.0%} claim a real gain of about 3 deviations", flush=True)
    targets.exit()


if __name__ == "__main__":
    main()
