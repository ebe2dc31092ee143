"""Traces the studies whose choices a warm start inherits, and records what each of them saw."""

from sqlalchemy import Connection

from hpo.domain.home import Home
from hpo.domain.spec import OptunaSource
from hpo.domain.study import Study
from hpo.results.meaning import meaning_for
from hpo.store import queries, schema


def lineage_from(connection: Connection, home: Home, source: Study) -> tuple[str, ...]:
    """Returns the uids of `source` and its forebears. Their records outlast their deletion."""
    meaning_for(source.plan.kind.name).record_search(source, home, connection)
    return source.uid, *lineage_of(connection, home, source)


def lineage_of(connection: Connection, home: Home, study: Study) -> tuple[str, ...]:
    """Returns the uids of the studies before `study`. An older plan names only its source."""
    found: list[str] = []
    while (start := study.plan.warm_start) and not start.lineage:
        if isinstance(study.plan.spec.warm_start, OptunaSource):
            break
        columns = schema.studies.c
        named = queries.studies_where(
            connection, columns.name == start.source, columns.id < study.id
        )
        if not named:
            break
        (study,) = named
        meaning_for(study.plan.kind.name).record_search(study, home, connection)
        found.append(study.uid)
    return *found, *(start.lineage if start else ())
