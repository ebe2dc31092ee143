"""Resolves what a plan takes from the study file alone."""

from hpo.domain.plan import Plan
from hpo.domain.spec import StudySpec
from hpo.specs.enqueue import enqueued
from hpo.specs.space import resolve_space


def unpinned_plan(spec: StudySpec, trials: int) -> Plan:
    """Returns the plan of a study whose task has yet to be read."""
    space, given = resolve_space(spec), spec.finalists.model_fields_set
    entries = [entry for entry in spec.space.values() if isinstance(entry, dict)]
    return Plan(
        spec=spec,
        space=space,
        trials=trials,
        # A built-in agent's ranges depend on the task's data.
        enqueued=() if spec.kind.uses_agent else enqueued(spec.search.enqueue, space),
        has_defaults=bool(spec.agent_type) or any(e.get("default") is not None for e in entries),
        races="seeds" not in given,
        counts_finalists=given.isdisjoint({"count", "seeds"}),
    )
