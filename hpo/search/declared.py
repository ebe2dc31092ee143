"""Grows a plan from what its trials ask for, where the study file could not say it."""

import math

from hpo.config.plan import Plan
from hpo.schemas.limits import MAX_CHOICES, MAX_DIMENSIONS
from hpo.schemas.run import Trial
from trials.common.choices import packed_choices
from trials.common.errors import InputError, shown
from trials.common.space import Dimension, Space


def with_dimensions(plan: Plan, asked: tuple[Dimension, ...]) -> Plan:
    """Returns a plan whose space covers these too: the very same plan if it did already."""
    known = plan.space.by_name
    grown = known | {d.name: _union(known[d.name], d) if d.name in known else d for d in asked}
    if len(grown) > MAX_DIMENSIONS:
        raise InputError(f"it suggested over {MAX_DIMENSIONS} parameters; reuse their names")
    return plan if grown == known else plan.changed(space=Space(dimensions=tuple(grown.values())))


def with_length(plan: Plan, complete: Trial, *, first: bool) -> Plan:
    """Returns a plan with the length and the count of epochs that a complete trial shows."""
    if first and (plan.learns_epochs or not plan.span) and complete.span != plan.span:
        plan = plan.changed(span=complete.span)
    epochs = max(complete.last_epoch, plan.training.epochs * (not first))
    if not (plan.learns_epochs and plan.comparable(complete)) or epochs == plan.training.epochs:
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
