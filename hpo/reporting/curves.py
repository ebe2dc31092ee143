"""Lays the finalists' runs out as curves against environment steps."""

import csv
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hpo.config.plan import Plan
from hpo.reporting.tables import rows_csv
from hpo.schemas.documents import finite
from hpo.schemas.run import Run
from hpo.storage.study import Study

COLUMNS = ("env", "seed", "step", "score")


class Curve(NamedTuple):
    trial: int
    env: str
    seed: int
    scores: dict[int, float]
    """The score at each step. In a suite it is the environment's own return."""


class Charted(NamedTuple):
    """Holds all that a study's charts are drawn from."""

    study: Study
    trials: list[Run]
    test: dict[str, Any] | None
    """The curves of its test, which only its kind of task can draw."""
    curves: list[Curve]


def curves_of(plan: Plan, runs: Iterable[Run], task: str) -> list[Curve]:
    """Takes the name of the `task`, which stands for the environment where there is no suite."""
    curves = []
    for run in sorted(runs, key=lambda each: (each.env, each.trial)):
        training, scores = plan.members[run.env].training, {}
        for epoch in run.epochs:
            step = epoch.step if epoch.step is not None else round(epoch.epoch * run.span)
            if plan.problem:
                step = training.rounds * epoch.epoch // training.epochs * training.envs
            if finite(epoch.score) is not None:
                scores[step] = epoch.metrics["return"] if plan.suite else epoch.score
        if scores:
            curves.append(
                Curve(run.trial, plan.suite[run.env] if plan.suite else task, run.seed, scores)
            )
    return curves


def curve_rows(curves: Sequence[Curve]) -> list[tuple[str, int, int, float]]:
    return [(each.env, each.seed, *point) for each in curves for point in each.scores.items()]


def curves_csv(curves: Sequence[Curve]) -> str:
    return rows_csv([COLUMNS, *curve_rows(curves)])


def parsed_rows(text: str) -> list[dict[str, Any]]:
    """Undoes `curves_csv`, which is the form in which a service sends them."""
    return [
        row | {"seed": int(row["seed"]), "step": int(row["step"]), "score": float(row["score"])}
        for row in csv.DictReader(text.splitlines())
    ]
