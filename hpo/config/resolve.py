"""Resolves a study file into a plan, by settling all that the file leaves open."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from hpo.config.plan import OPERATIONS_A_SECOND, Plan
from hpo.config.space import LEFT_OUT, checked_choice, narrowed, resolve_space, spelt_choice
from hpo.config.study_file import StudySpec, TrainingSpec
from hpo.schemas.limits import MAX_CHOICES, MAX_DIMENSIONS, MAX_TRIALS
from hpo.schemas.run import Run
from trials.common.choices import packed_choices, unpacked
from trials.common.contract import Params, Value
from trials.common.errors import InputError, shown, suggestion
from trials.common.objectives import SCORE
from trials.common.space import Dimension, Space
from trials.common.task import Snapshot
from trials.rl.agents.registry import Ceiling, Preset
from trials.rl.problem import Problem
from trials.runners.runner import Runner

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
        values[name] = _value(written, f"{field}.{name}", own := space.by_name[name])
        if own.idle == LEFT_OUT and values[name] != own.default:
            raise InputError(
                f"{field}.{name} is {shown(written)}, but {LEFT_OUT}. List it, or remove it here."
            )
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
    if spec.lacks_space:
        spec = spec.model_copy(update={"task": spec.task.without_space(bool(spec.objectives))})
    space, given = resolve_space(spec), spec.finalists.model_fields_set
    entries = [entry for entry in spec.space.values() if isinstance(entry, dict)]
    if spec.task.declares_space:
        first = enqueued_as_written(spec.search.enqueue)
    else:  # A built-in agent's ranges depend on the task's data.
        first = () if spec.problem_type else enqueued(spec.search.enqueue, space)
    return Plan(
        spec=spec,
        space=space,
        trials=trials,
        enqueued=first,
        has_defaults=bool(spec.agent_type) or any(map(_gives_default, entries)),
        outside_finalists="finalists" in spec.model_fields_set,
        races="seeds" not in given,
        counts_finalists=given.isdisjoint({"count", "seeds"}),
    )


def resolved(plan: Plan, written: dict[str, Any], snapshot: Snapshot, *, in_request: bool) -> Plan:
    """Settles all that follows from the task's data, where the file leaves it open."""
    task, spec = snapshot.task, plan.spec
    spec = spec.model_copy(update={"task": spec.task.model_copy(update=snapshot.settled)})
    plan = plan.changed(spec=spec, task=task)
    given = _given_training(written)
    if problem := plan.problem:
        plan = _for_problem(plan, problem, given, scored=written.get("score") is not None)
    _check_only(plan)
    warnings = task.check(plan.space, plan.objectives, in_request=in_request)
    if plan.objectives.several and spec.search.pruner not in ("auto", "none", "python:NopPruner"):
        warnings.append("Optuna's pruners take one objective, so search.pruner is auto here.")
    return plan.changed(
        warnings=warnings,
        learns_epochs=plan.runner.sets_own_epochs and "epochs" not in given,
        span=float(not plan.runner.counts_steps),
    )


def _given_training(written: dict[str, Any]) -> set[str]:
    return {key for key, value in (written.get("training") or {}).items() if value is not None}


def with_trainer(plan: Plan, written: dict[str, Any], runner: Runner) -> Plan:
    """Settles what follows from the trainer of an outside worker, once one has joined."""
    learns = runner.sets_own_epochs and "epochs" not in _given_training(written)
    return plan.changed(task=runner, learns_epochs=learns, outside_finalists=True)


def _check_only(plan: Plan) -> None:
    """Refuses a name in `search.only` that the study would not in fact search."""
    if plan.spec.search.only and plan.spec.task.declares_space:
        raise InputError(
            "search.only is given, but an Optuna objective has no defaults for the rest. Pass "
            "sampler=optuna.samplers.PartialFixedSampler(...) instead."
        )
    for name in plan.spec.search.only or ():
        if (found := plan.space.by_name.get(name)) is None:
            advice = suggestion(name[:100], plan.space.by_name)
            raise InputError(f"search.only names {shown(name)}, which this study lacks. {advice}")
        why = found.idle or ("space gives it one value" if found.fixed else None)
        if why := why or _never_switched_on(found, plan.space):
            raise InputError(
                f"search.only names {shown(name)}, but {why}. Remove it, or change its space."
            )


def _for_problem(plan: Plan, problem: Problem, given: set[str], *, scored: bool) -> Plan:
    """Settles how long a built-in agent trains, and then what can make a difference to it."""
    spec, agent, space = plan.spec, plan.spec.agent_type, plan.space
    assert agent is not None
    problem.check_agent(agent)
    if problem.refits and not spec.finalists.count:
        raise InputError(
            "task.refit is set, but with finalists.count 0 there is no test to refit for. Set "
            "finalists.count to at least 1."
        )
    known = [SCORE, *problem.metrics, "loss", "grad_norm", *agent.metrics]
    for key, names in (("objectives", spec.objectives), ("constraints", spec.constraints)):
        for name in [each for each in names if each not in known]:
            raise InputError(
                f"{key} names {shown(name)}, which {spec.agent} does not report on a "
                f"{problem.kind} task. {suggestion(name, known)}"
            )
    if problem.pools_seeds and not scored:
        spec = spec.model_copy(update={"score": "last"})
    if preset := problem.preset(agent):
        spec = spec.model_copy(update={"training": _training(spec.training, preset, given)})
        space = resolve_space(spec, preset)
    plan = plan.changed(spec=spec, space=narrowed(space, spec, problem))
    plan = plan.changed(spec=_lengthened(plan, problem, steps_given="steps" in given))
    if searched := plan.space.by_name.get("steps_per_update"):
        fewest = min(each.training.steps for each in plan.members)
        most, wanted = fewest // plan.training.epochs, max(searched.extremes)
        if wanted > most:
            raise InputError(
                f"space.steps_per_update reaches {wanted:g}, so an epoch would have no update. "
                f"Keep it to {most}, or raise training.steps."
            )
    first = enqueued(spec.search.enqueue, plan.space)
    plan = plan.changed(space=_without_idle(plan, problem), enqueued=first)
    portfolio = problem.portfolio(agent) if spec.search.sampler == "auto" else []
    return plan.changed(portfolio=tuple(map(plan.fitted, portfolio)))


def _training(written: TrainingSpec, preset: Preset, given: set[str]) -> TrainingSpec:
    usual = preset.training.model_dump() | written.model_dump(include=given)
    for key in {"envs", "steps_per_update"} - given:  # A short training still takes updates.
        most = max(getattr(written, key), usual["steps"] // usual["epochs"] // 100)
        usual[key] = min(usual[key], most)
    least = usual["epochs"] * max(usual["envs"], usual["steps_per_update"])
    return TrainingSpec(**usual | {"steps": max(usual["steps"], least), "seeds": written.seeds})


def grid_of(sampler: Any) -> Any:
    """Returns the sampler, or the one inside it, if that visits every point of a grid."""
    sampler = getattr(sampler, "_base_sampler", sampler)
    kinds = {each.__name__ for each in type(sampler).__mro__}
    return sampler if kinds & {"GridSampler", "BruteForceSampler"} else None


def with_grid(plan: Plan, sampler: Any, most_trials: int) -> Plan:
    """Ends a grid's search once it is whole, and by default no sooner. One point is a grid too."""
    grid, size = grid_of(sampler), float(MAX_TRIALS)
    if not (plan.spec.task.declares_space or any(plan.space.searched())):
        return plan.changed(grid=1, trials=1)
    if not grid and plan.spec.search.sampler != "grid":
        return plan
    if points := getattr(grid, "_all_grids", None):
        size = len(points) + len(plan.openings)
    elif not plan.spec.task.declares_space:
        size = min(size, _grid_size(plan.space.parents_first, {}))
    trials = plan.spec.budget.trials or min(int(size), most_trials)
    return plan.changed(grid=int(size), trials=trials)


def _grid_size(dimensions: Sequence[Dimension], chosen: Params) -> float:
    if not dimensions:
        return 1
    first, *rest = dimensions
    if not first.is_active(chosen):
        return _grid_size(rest, chosen)
    if math.isinf(first.count):
        raise InputError(
            f"search.sampler is a grid, but {first.name} is a range without a step. Under "
            f"space.{first.name}, give it choices, a step or one fixed value."
        )
    if not any(first.name in (each.active_when or ()) for each in rest):
        return first.count * _grid_size(rest, chosen)
    return sum(_grid_size(rest, chosen | {first.name: value}) for value in first.values())


def _gives_default(entry: dict[str, Any]) -> bool:
    nullable = isinstance(entry.get("choices"), list) and None in entry["choices"]
    return "default" in entry and (nullable or entry["default"] is not None)


def _lengthened(plan: Plan, problem: Problem, *, steps_given: bool) -> StudySpec:
    """Returns the plan's spec, with more steps and seeds if its time is ample and its only limit.

    The steps grow with the square root of the time, and so does the number of trials.
    """
    spec, budget, training = plan.spec, plan.spec.budget, plan.spec.training
    if budget.time is None or budget.trials is not None:
        return spec
    seconds = plan.default_operations / OPERATIONS_A_SECOND + problem.own_seconds(plan.training)
    trainings = _TRAININGS_AT_FIRST * len(plan.members) * training.seeds + plan.refit_runs
    ample = math.sqrt(budget.time / (trainings * max(seconds, _LEAST_SECONDS)))
    longest = min(budget.trial_time or math.inf, budget.epoch_time * training.epochs) / _HEADROOM
    useful = problem.useful_steps(training.steps) / training.steps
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


def _without_idle(plan: Plan, problem: Problem) -> Space:
    """Marks each dimension that cannot bind as idle, and cuts ranges where they stop binding.

    A range that the study file writes or enqueues from is not cut.
    """
    spec = plan.spec
    assert spec.agent_type is not None
    longest = max((each.training for each in plan.members), key=lambda each: each.steps)
    ceilings = spec.agent_type.ceilings(longest)
    space = with_reasons(plan.space, ceilings, problem.idle_dimensions())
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


def with_dimension(plan: Plan, asked: Dimension) -> Plan:
    """Returns a plan whose space covers what an objective asked for: the same plan if it did."""
    known = plan.space.by_name
    grown = known | {asked.name: _union(known[asked.name], asked) if asked.name in known else asked}
    if len(grown) > MAX_DIMENSIONS:
        raise InputError(f"it suggested over {MAX_DIMENSIONS} parameters; reuse their names")
    return plan if grown == known else plan.changed(space=Space(dimensions=tuple(grown.values())))


def with_length(plan: Plan, complete: Run, *, first: bool) -> Plan:
    """Returns a plan with the length and the count of epochs that a complete trial shows."""
    if first and (plan.learns_epochs or not plan.span) and complete.span != plan.span:
        plan = plan.changed(span=complete.span)
    epochs = max(complete.last_epoch, plan.training.epochs * (not first))
    if (
        not (plan.learns_epochs and math.isclose(complete.span, plan.span, rel_tol=0.1))
        or epochs == plan.training.epochs
    ):
        return plan
    training = plan.spec.training.model_copy(update={"epochs": epochs})
    return plan.changed(spec=plan.spec.model_copy(update={"training": training}))


def _union(known: Dimension, asked: Dimension) -> Dimension:
    """Covers both, since an objective may let one parameter's range depend on another's value."""
    if known.type != asked.type:
        raise InputError(
            f"it suggested {shown(known.name)} as {asked.type}, and an earlier trial did as "
            f"{known.type}; give the two different names"
        )
    if known.choices and asked.choices:
        choices = packed_choices((*known.choices, *asked.choices))
        if len(choices) > MAX_CHOICES or choices[: len(known.choices)] != known.choices:
            raise InputError(f"the choices of {shown(known.name)} keep changing; use one list")
        return known.model_copy(update={"choices": choices})
    (low, high), (other_low, other_high) = known.bounds, asked.bounds
    steps = (other_low - low) / (known.step or 1)
    on_grid = known.step == asked.step and math.isclose(steps, round(steps), abs_tol=1e-9)
    return known.model_copy(
        update={
            "low": min(low, other_low),
            "high": max(high, other_high),
            "log": known.log and asked.log,
            "step": known.step if on_grid else None,
        }
    )
