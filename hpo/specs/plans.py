"""Resolves what a plan takes from the study file alone."""

from typing import Any

from hpo.domain.plan import Plan
from hpo.domain.spec import StudySpec
from hpo.specs.enqueue import enqueued, enqueued_as_written
from hpo.specs.space import resolve_space


def unpinned_plan(spec: StudySpec, trials: int) -> Plan:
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
