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
from benchmarks.simulation import Simulation
from hpo.schemas.run import Run
from hpo.selection.result import estimate_gain
from trials.common.contract import Epoch
from trials.rl.work import Assignment

SPACE = {name: {"low": 0.0, "high": 1.0, "default": 0.2} for name in "abcdef"}
BUDGETS = {"40 trials": {"trials": 40}, "the time of 32 trainings": {"time": 32 * 8}}


def luck(trial: Assignment | Run) -> float:
    """Finalists get the same seeds. At worst, that brings each of them other luck."""
    return random.Random(f"luck {trial.seed} {trial.params['a']}").gauss(0, 1)


def claims(budget: dict[str, int], effect: float, seed: int) -> tuple[bool, bool]:
    """Whether the gain is claimed on further seeds, and on the race's seeds tested again."""

    def level(trial: Assignment | Run) -> float:
        return effect * trial.params["a"] + luck(trial)

    def trainer(trial: Assignment) -> Iterator[Epoch]:
        rng = random.Random(luck(trial))
        return (Epoch(epoch=n, score=level(trial) + rng.gauss(0, 0.5)) for n in range(1, 9))

    keys = {"agent": "none", "space": SPACE, "budget": budget, "search": {"seed": seed}}
    done = Simulation(trainer, resumes=True, **keys).run()
    study, reruns = done.study, [run for run in done.runs("finalist") if run.whole]
    gain, winner = study.result.tuning_gain, study.result.trial
    if winner == 0:  # The defaults.
        return False, False
    raced = [run for run in reruns if run.number < study.progress.further_from]
    # Where there is a test, the race gives the defaults their seeds too.
    seeds = max(study.plan.spec.finalists.seeds, sum(run.trial == 0 for run in raced))
    tested = estimate_gain(
        winner=[level(run) for run in raced if run.trial == winner],
        defaults=[level(run) for run in reruns if run.trial == 0][:seeds],
        best_of=len(study.result.finalists) - 1,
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
