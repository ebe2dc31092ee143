"""Records whole trainings of drawn configurations on several environments, for others to replay.

Each run is added to `recorded/AGENT.jsonl` as it ends, and runs that are there are not repeated.
"""

import argparse
import json
import math
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hpo.analysis.diagnosis import diagnose
from hpo.config.plan import Plan
from hpo.controller.work import assignment
from hpo.schemas.run import Run
from hpo.service.context import Context
from hpo.service.planning import draft_study
from hpo.storage.study import Study
from trials.common.contract import Epoch, Params
from trials.rl.training import train

FOLDER = Path(__file__).with_name("recorded")
_DISCRETE = ("CartPole-v1", "Acrobot-v1", "LunarLander-v3")
# Without curiosity, hardly any configuration finds MountainCar's goal.
ENVIRONMENTS = {
    "rainbow": (*_DISCRETE, "MountainCar-v0"),
    "ppo": (*_DISCRETE, "Pendulum-v1"),
    "impala": (*_DISCRETE, "Pendulum-v1"),
}
_MOST_OPERATIONS = 2
"""A portfolio is tried by short studies too, so it may cost only this multiple of the defaults."""
_SCRATCH = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class Recorded:
    configuration: int
    env: str
    seed: int
    seconds: float
    scores: list[float]
    """The mean return after each epoch, until the run ended or failed."""
    failure: str | None
    changes: Params
    """How it differs from the defaults. A value outside an environment's space is moved into it."""


def recorded(agent: str) -> list[Recorded]:
    path = FOLDER / f"{agent}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return [Recorded(**json.loads(line)) for line in lines]


@cache
def plan_of(agent: str, env: str) -> Plan:
    # Every epoch counts for `mean`, so each is scored on all its episodes.
    spec = {"name": "record", "task": {"kind": "gym", "env": env}, "agent": agent, "score": "mean"}
    return draft_study(spec, Context(Path(_SCRATCH.name)), Path(_SCRATCH.name)).plan


def changes_of(agent: str, configuration: int) -> Params:
    """The first is the defaults. Each other draws between a quarter and all of the dimensions."""
    plan, rng = plan_of(agent, _DISCRETE[0]), random.Random(f"{agent} {configuration}")
    share = rng.uniform(0.25, 1) * bool(configuration)
    while True:
        chosen = [each for each in plan.space.searched() if rng.random() < share]
        drawn = {each.name: _rounded(each.value_at(rng.random())) for each in chosen}
        params = plan.space.configure(drawn)
        if plan.relative_operations(params) <= _MOST_OPERATIONS:
            return {k: v for k, v in params.items() if v != plan.space.by_name[k].default}


def _rounded(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def _epochs(plan: Plan, changes: Params, seed: int) -> Iterator[Epoch]:
    run = Run("search", 0, 0, plan.fitted(changes), seed)
    work = assignment(Study("record", {}, plan, uid=""), run, Path(_SCRATCH.name), None)
    with closing(train(work)) as reports:
        yield from (report.epoch for report in reports)


def record(agent: str, configuration: int, env: str, seed: int) -> Recorded:
    plan, changes = plan_of(agent, env), changes_of(agent, configuration)
    epochs, failure, started = list[Epoch](), None, time.process_time()
    for epoch in _epochs(plan, changes, 1_000 * configuration + seed):
        epochs.append(epoch)
        if stop := diagnose(epochs, built_in=True):
            failure = stop.reason
            break
    scores = [round(each.score, 1) for each in epochs if math.isfinite(each.score)]
    seconds = round(time.process_time() - started, 1)
    return Recorded(configuration, env, seed, seconds, scores, failure, changes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(ENVIRONMENTS))
    parser.add_argument("--configurations", type=int, nargs="+", default=range(40))
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    done = {(a, r.configuration, r.env, r.seed) for a in options.agents for r in recorded(a)}
    wanted = [
        (agent, configuration, env, seed)
        for seed in range(options.seeds)
        for configuration in options.configurations
        for agent in options.agents
        for env in ENVIRONMENTS[agent]
    ]
    for agent, *rest in (each for each in wanted if each not in done):
        line = json.dumps(vars(record(agent, *rest)), separators=(",", ":"))
        with (FOLDER / f"{agent}.jsonl").open("a") as file:
            print(line, file=file)


if __name__ == "__main__":
    main()
