"""One configuration for several environments. Name sections to run only those."""

import statistics
from collections.abc import Iterator
from functools import cache
from multiprocessing import Pool
from pathlib import Path
from random import Random

from benchmarks.common import Targets, hpo, hpo_json, mean_interval, plus_minus, run_sections
from benchmarks.record import ENVIRONMENTS, Recorded, recorded
from benchmarks.simulation import Simulation
from hpo.schemas.run import Stop
from trials.common.contract import Epoch
from trials.rl.work import Assignment

REPEATS, WHOLE_TRIALS, HANDICAP = 100, 12, 1.5
_REFERENCES = {"Pendulum-v1": {"references": [-1_200, -150]}}  # It has no reward_threshold.


@cache
def _table(agent: str) -> list[dict[str, Recorded]]:
    rows: dict[int, dict[str, Recorded]] = {}
    for run in recorded(agent):
        rows.setdefault(run.configuration, {})[run.env] = run
    return [rows[number] for number in sorted(rows)]


def regret(agent: str, seed: int, pruner: str, whole_trials: float) -> float:
    """Tries the defaults and then the other recorded configurations, in an order from the seed."""
    defaults, *others = table = _table(agent)
    rows = [defaults, *Random(seed).sample(others, len(others))]

    def run_of(work: Assignment) -> Recorded:
        return rows[work.source][work.problem.spec.env]

    def trainer(work: Assignment) -> Iterator[Epoch | Stop]:
        for number, score in enumerate((run := run_of(work)).scores, 1):
            if run.failure and number == len(run.scores):
                break
            yield Epoch(
                epoch=number, score=work.problem.normalised(score), metrics={"return": score}
            )
        if run.failure:
            yield Stop("crashed")

    usual = statistics.fmean(sum(run.seconds for run in row.values()) for row in table)
    study = (
        Simulation(
            trainer,
            seconds=lambda work: run_of(work).seconds / max(1, len(run_of(work).scores)),
            task={
                "kind": "gym",
                "env": [{"env": e, **_REFERENCES.get(e, {})} for e in ENVIRONMENTS[agent]],
            },
            agent=agent,
            budget={"trials": len(rows), "time": whole_trials * usual},
            search={"sampler": "random", "pruner": pruner},
            finalists={"count": 0},
        )
        .run()
        .study
    )
    members = study.plan.problem.members.items()
    joined = [
        statistics.fmean(member.normalised(max(row[env].scores)) for env, member in members)
        for row in table
        if not any(run.failure for run in row.values())
    ]
    return max(joined) - study.progress.leader.best.score


def replayed(folder: Path, targets: Targets) -> None:
    sides = {"ours": ("auto", WHOLE_TRIALS), "every environment": ("none", HANDICAP * WHOLE_TRIALS)}
    with Pool() as pool:
        for agent in ENVIRONMENTS:
            ours, theirs = (
                pool.starmap(regret, [(agent, seed, *side) for seed in range(REPEATS)])
                for side in sides.values()
            )
            gap, margin = mean_interval([a - b for a, b in zip(ours, theirs, strict=True)])
            said = f"{agent}: regret {plus_minus(ours, 3)}, and {plus_minus(theirs, 3)} on every "
            targets.check(gap <= margin, f"{said}environment; the gap is {gap:.3f} ± {margin:.3f}")


def real(folder: Path, targets: Targets) -> None:
    task = {"kind": "gym", "env": ENVIRONMENTS["rainbow"]}
    study = hpo("run", {"name": "classic", "task": task, "budget": {"time": "30m"}}, folder)
    print(study["trials"], study["result"]["params"])
    again = ("retrain", "classic", "--name", "classic-again", "--seeds", 5, "--defaults")
    result = hpo_json(folder, *again)["result"]
    for each in result["test"]["environments"]:
        print(
            f"{each['env']}: {each['mean']:.1f} ({each['mean_low']:.1f} to {each['mean_high']:.1f})"
        )
    print({key: result[key] for key in ("iqm", "improvement")})
    targets.check(result["tuning_gain"]["low"] > 0, result["tuning"])


if __name__ == "__main__":
    run_sections(replayed, real)
