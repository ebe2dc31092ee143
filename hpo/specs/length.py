"""Lets a long time budget buy longer training and more seeds, where the file leaves them open."""

import math

from hpo.domain.plan import Plan
from hpo.domain.spec import StudySpec

# A core gets through about this many of the cost model's operations.
_OPERATIONS_A_SECOND = 1e10
_LEAST_SECONDS = 30
_TRAININGS_AT_FIRST = 10
_MOST_TIMES, _MOST_SEEDS = 16, 10
_HEADROOM = 4


def lengthened(plan: Plan, *, steps_given: bool) -> StudySpec:
    """Returns the plan's spec, with more steps and seeds if its time is ample and its only limit.

    The steps grow with the square root of the time, and so does the number of trials.
    """
    spec, budget, training = plan.spec, plan.spec.budget, plan.spec.training
    if budget.time is None or budget.trials is not None:
        return spec
    seconds = plan.default_operations / _OPERATIONS_A_SECOND + plan.task.own_seconds(plan.training)
    trainings = _TRAININGS_AT_FIRST + plan.refit_runs
    ample = math.sqrt(budget.time / (trainings * max(seconds, _LEAST_SECONDS)))
    longest = min(budget.trial_time or math.inf, budget.epoch_time * training.epochs) / _HEADROOM
    useful = plan.task.useful_steps(training.steps) / training.steps
    times = max(1, int(min(round(ample), longest / seconds, useful, _MOST_TIMES)))
    steps = training.steps * (1 if steps_given else times)
    seeds = spec.finalists.seeds
    if plan.races:
        seeds = max(seeds, min(_MOST_SEEDS, int(seeds * math.sqrt(ample / 1.5))))
    return spec.model_copy(
        update={
            "training": training.model_copy(update={"steps": steps}),
            "finalists": spec.finalists.model_copy(update={"seeds": seeds}),
        }
    )
