"""Loads what a study learns from an earlier one: where to look first, and what to avoid."""

from hpo.domain.errors import NotFoundError
from hpo.domain.plan import Plan
from hpo.results.meaning import meaning_for
from hpo.search.history import ELITE, RECENT
from hpo.search.warm_start import inherit
from hpo.service.context import Context
from hpo.store import queries
from trials.errors import InputError


def warmed(context: Context, plan: Plan, name: str) -> Plan:
    with context.database.reading() as connection:
        try:
            earlier = queries.study(connection, name)
        except NotFoundError as error:
            raise InputError(f"warm_start: {error}") from None
        trials = queries.history(connection, earlier, recent=RECENT, elite=ELITE)
    with context.database.writing() as connection:
        meaning_for(earlier.plan.kind.name).record_search(earlier, context.home, connection)
    return plan.changed(warm_start=inherit(earlier, trials, plan))
