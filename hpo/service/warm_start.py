"""Carries an earlier study's winners and failures over into a space that may have changed."""

from collections.abc import Iterable

from hpo.analysis.ranking import result_rank
from hpo.config.plan import Plan, WarmStart
from hpo.schemas.errors import NotFoundError
from hpo.schemas.run import Run
from hpo.selection.verdict import record_search
from hpo.service.context import Context
from hpo.storage import queries
from hpo.storage.study import Study
from trials.common.choices import as_text, packed
from trials.common.contract import Params
from trials.common.errors import InputError

_MOST_WINNERS = 5


def inherit(earlier: Study, trials: list[Run], plan: Plan) -> WarmStart:
    usable = [trial for trial in trials if trial.usable and trial.active]
    usable.sort(key=lambda trial: result_rank(trial, earlier.plan.scoring), reverse=True)
    # The winner on fresh seeds is better evidence than any single search score.
    ranked = ([earlier.result.params] if earlier.result else []) + [each.params for each in usable]
    before = earlier.plan.warm_start
    # A study that avoided a known failure has little evidence of its own to pass on.
    known = [each for each in (before.failures if before else ()) if not each.refuted_by(trials)]
    failures = {(e.param, as_text(e.value)): e for e in (*known, *earlier.progress.failures)}
    return WarmStart(
        source=earlier.name,
        winners=fitted_winners(ranked, plan),
        failures=tuple(each for each in failures.values() if each.param in plan.space.by_name),
        tries=earlier.progress.tries + (before.tries if before else 0),
        lineage=(earlier.uid, *(before.lineage if before else ())),
    )


def fitted_winners(ranked: Iterable[Params], plan: Plan) -> tuple[Params, ...]:
    """Returns the first few of the `ranked` configurations that differ in the plan's space."""
    winners: list[Params] = []
    for params in ranked:
        if len(winners) == max(1, min(_MOST_WINNERS, plan.trials // 4)):
            break
        if (fitted := _fit(params, plan)) not in winners:
            winners.append(fitted)
    return tuple(winners)


def _fit(params: Params, plan: Plan) -> Params:
    """Fits an earlier study's parameters to the new space.

    Each value moves to the nearest that the space has, and new dimensions take their defaults.
    """
    if plan.spec.task.declares_space:  # Each trial takes what fits, once it asks for it.
        return {name: packed(value) for name, value in params.items()}
    dimensions = plan.space.by_name
    shared = {name: value for name, value in params.items() if name in dimensions}
    return plan.space.configure({n: dimensions[n].nearest(v) for n, v in shared.items()})


def warmed(context: Context, plan: Plan, name: str) -> Plan:
    with context.database.reading() as connection:
        try:
            earlier = queries.study(connection, name)
        except NotFoundError as error:
            raise InputError(f"warm_start: {error}") from None
        trials = queries.history(connection, earlier)
    with context.database.writing() as connection:
        record_search(earlier, context.home.study(earlier.uid), connection)
    return plan.changed(warm_start=inherit(earlier, trials, plan))
