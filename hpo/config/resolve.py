"""Resolves a study file into a plan, by settling all that the file leaves open."""

import math
from collections.abc import Mapping
from typing import Any

from hpo.config.plan import Plan
from hpo.config.space import checked_choice, resolve_space, spelt_choice
from hpo.config.study_file import StudySpec
from trials.common.choices import unpacked
from trials.common.contract import Params, Value
from trials.common.errors import InputError, shown, suggestion
from trials.common.space import Dimension, Space
from trials.rl.agents.registry import Ceiling

# A core gets through about this many of the cost model's operations.
_OPERATIONS_A_SECOND = 1e10
_LEAST_SECONDS = 30
_TRAININGS_AT_FIRST = 10
_MOST_TIMES, _MOST_SEEDS = 16, 10
_HEADROOM = 4


def enqueued(entries: tuple[dict[str, Any], ...], space: Space) -> tuple[Params, ...]:
    """Returns each entry of `search.enqueue` as a whole configuration."""
    return tuple(
        _configuration(entry, f"search.enqueue.{at}", space) for at, entry in enumerate(entries)
    )


def enqueued_as_written(entries: tuple[dict[str, Any], ...]) -> tuple[Params, ...]:
    """Returns the entries unchecked, for a study whose dimensions are not yet known."""
    return tuple(
        {name: checked_choice(v, f"search.enqueue.{at}.{name[:100]}") for name, v in entry.items()}
        for at, entry in enumerate(entries)
    )


def _configuration(entry: dict[str, Any], field: str, space: Space) -> Params:
    values: Params = {}
    for name, written in entry.items():
        if name not in space.by_name:
            advice = suggestion(name[:100], space.by_name)
            raise InputError(f"{field}.{name[:100]} is not a dimension of this study. {advice}")
        values[name] = _value(written, f"{field}.{name}", space.by_name[name])
    params = space.configure(values)
    for name in values.keys() - params.keys():
        parents = " and ".join(space.by_name[name].active_when or ())
        raise InputError(
            f"{field}.{name} is {shown(entry[name])}, but it applies only with another value of "
            f"{parents}. Set that there too, or remove it."
        )
    return params


def _value(written: Any, field: str, dimension: Dimension) -> Value:
    widen = f"or widen space.{dimension.name}"
    if dimension.choices:
        if (choice := spelt_choice(dimension, written)) is None:
            listed = shown([unpacked(each) for each in dimension.choices])
            raise InputError(f"{field} is {shown(written)}. Use one of {listed}, {widen}.")
        return choice
    if type(written) not in (int, float) or not abs(written) < 1e300:
        low, high = dimension.bounds
        raise InputError(f"{field} is {shown(written)}. Use a number from {low:g} to {high:g}.")
    if not math.isclose(float(nearest := dimension.nearest(written)), written):
        raise InputError(
            f"{field} is {shown(written)}, which the study does not search. Use the nearest that "
            f"it does, {nearest:g}, {widen}."
        )
    return nearest


def draft_plan(spec: StudySpec, trials: int) -> Plan:
    """Returns the plan of a study whose task has yet to be read."""
    space, given = resolve_space(spec), spec.finalists.model_fields_set
    entries = [entry for entry in spec.space.values() if isinstance(entry, dict)]
    if spec.task.declares_space:
        first = enqueued_as_written(spec.search.enqueue)
    else:  # A built-in agent's ranges depend on the task's data.
        first = () if spec.kind.uses_agent else enqueued(spec.search.enqueue, space)
    return Plan(
        spec=spec,
        space=space,
        trials=trials,
        enqueued=first,
        has_defaults=bool(spec.agent_type) or any(map(_gives_default, entries)),
        races="seeds" not in given,
        counts_finalists=given.isdisjoint({"count", "seeds"}),
    )


def _gives_default(entry: dict[str, Any]) -> bool:
    nullable = isinstance(entry.get("choices"), list) and None in entry["choices"]
    return "default" in entry and (nullable or entry["default"] is not None)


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


def without_idle(plan: Plan) -> Space:
    """Marks each dimension that cannot bind as idle, and cuts ranges where they stop binding.

    A range that the study file writes or enqueues from is not cut.
    """
    spec = plan.spec
    assert spec.agent_type is not None
    ceilings = spec.agent_type.ceilings(plan.training)
    space = with_reasons(plan.space, ceilings, plan.task.idle_dimensions())
    written, cuts = set(spec.space).union(*spec.search.enqueue), {}
    for each in space.searched():
        if each.name in ceilings.keys() - written and not each.choices:
            high = max(ceilings[each.name].value, float(each.default))
            cuts[each.name] = {"high": each.nearest(high)}
    return space.changed(**cuts)


def with_reasons(
    space: Space, ceilings: Mapping[str, Ceiling], of_task: Mapping[str, str] | None = None
) -> Space:
    """Gives each dimension that cannot bind its reason. `of_task` are those that the task gives."""
    reasons = {}
    for each in space.searched():
        reason = (of_task or {}).get(each.name) or _never_switched_on(each, space)
        if (ceiling := ceilings.get(each.name)) and min(each.extremes) >= ceiling.value:
            reason = ceiling.reason
        reasons[each.name] = {"idle": reason}
    return space.changed(**reasons)


def _never_switched_on(dimension: Dimension, space: Space) -> str | None:
    for name, held in {**(dimension.active_when or {}), **(dimension.binds_when or {})}.items():
        if (parent := space.by_name.get(name)) and parent.fixed and parent.default not in held:
            return f"it has no effect while {name} is {str(parent.default).lower()}"
    return None
