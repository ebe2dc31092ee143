"""Takes out of a search what cannot change a trial of this study, and says why."""

from collections.abc import Mapping

from hpo.domain.plan import Plan
from trials.agents.registry import Ceiling
from trials.spaces import Dimension, Space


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
