"""Fires a schedule: reads its files, publishes its orders, and starts a run if one is needed.

A firing is one transaction, which moves the schedule on and stores the whole run. So a service
that dies in the middle has done nothing, and of two that race, one commits.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, exc, update

from hpo.reporting.comparison import sweep_state
from hpo.schemas.errors import UnavailableError
from hpo.schemas.sweeps import STILL_GOING, Firing, Schedule, ScheduleBody
from hpo.service.context import Context
from hpo.storage import schema, sweeps
from hpo.storage.database import Now, seconds_now
from hpo.storage.study import iso_time
from hpo.storage.sweeps import StaleScheduleError
from hpo.sweeps import drafting, freshness
from hpo.sweeps.champions import champions
from hpo.sweeps.drafting import SweepDraft
from hpo.sweeps.orders import with_orders
from trials.common.errors import InputError

_FIRINGS_KEPT, _PROBLEMS_TOLD = 100, 5

Store = Callable[[Connection, Schedule], None]


def fire(context: Context, schedule: Schedule, now: float, store: Store, *, force: bool) -> None:
    """`store` saves the schedule, and raises `StaleScheduleError` if another has fired it."""
    body, time = schedule.body, iso_time(now)

    def record(connection: Connection, firing: Firing, **changes: object) -> None:
        problems = {key: each.problem for key, each in body.orders.items() if each.problem}
        problems |= {} if isinstance(draft, str) else draft.errors
        firing.problems = [f"{key}: {why}" for key, why in problems.items()][:_PROBLEMS_TOLD]
        changes["firings"] = [firing, *body.firings][:_FIRINGS_KEPT]
        store(connection, replace(schedule, body=body.model_copy(update=changes)))
        if body.published != schedule.body.published and context.operator.webhook:
            # The orders go out with the leaderboard of the run that was the latest.
            latest = update(schema.sweeps).where(sweeps.is_latest()).filter_by(name=schedule.name)
            connection.execute(latest.values(notify_at=Now(), notify_tries=0))

    draft, searches = _read(context, body, force=force)
    body = with_orders(context, body, draft, now)
    if isinstance(draft, str):
        firing = Firing(time=time, outcome="failed", reason=draft)
    else:
        body = body.model_copy(update={"seen": body.seen | freshness.extents(draft)})
        firing, due = _decide(context, draft, searches, now, body.deleted_runs, force=force)
        try:
            if firing.run:
                first = partial(record, firing=firing, files=draft.files or body.files)
                return drafting.store_run(context, due, firing.run, schedule.owner, first, now)
        except UnavailableError:
            raise
        except exc.IntegrityError:  # `hpo sweep run` has just made a run of this number.
            raise StaleScheduleError from None
        except (InputError, OSError) as error:
            firing = Firing(time=time, outcome="failed", reason=str(error))
    with context.database.writing() as connection:
        return record(connection, firing)


def refresh_orders(context: Context, name: str) -> None:
    """Has a champion that a run has just brought give its orders, without waiting for a firing."""
    while True:
        with context.database.reading() as connection:
            if not (schedule := sweeps.find_schedule(connection, name)):
                return
            now, body = seconds_now(connection), schedule.body
            reigning = {key: each.study for key, each in champions(connection, name, now).items()}
        if reigning == {key: each.study for key, each in body.orders.items()}:
            return
        body = with_orders(context, body, _read(context, body, force=False)[0], now)
        with suppress(StaleScheduleError), context.database.writing() as connection:
            return sweeps.save_schedule(connection, replace(schedule, body=body))


def _read(
    context: Context, body: ScheduleBody, *, force: bool
) -> tuple[SweepDraft | str, freshness.Searches]:
    """Drafts the sweep on its files as they are now, or says why that cannot be done."""
    folder = Path(body.folder) if body.folder else None
    try:
        draft = drafting.draft_sweep(body.written, context, folder, body.files)
    except UnavailableError:
        raise
    except (InputError, OSError) as error:
        return str(error), {}
    with context.database.reading() as connection:
        searches = drafting.latest(connection, draft.spec.name, (c.key for c in draft.cells))
    return draft if force else freshness.without_cut_files(draft, searches, body.seen), searches


def _decide(
    context: Context,
    draft: SweepDraft,
    searches: freshness.Searches,
    now: float,
    deleted: int,
    *,
    force: bool,
) -> tuple[Firing, SweepDraft]:
    """Returns the firing's outcome, and the draft less the cells that need no search."""
    with context.database.reading() as connection:
        last = sweeps.find_run(connection, draft.spec.name)
        states = [study.state for study in sweeps.studies_of(connection, last)] if last else []
    outcome = partial(Firing, time=iso_time(now))
    if last is None:
        return outcome(outcome="started", run=deleted + 1), draft
    errors = draft.errors
    told = errors.items() <= {cell.key: cell.content for cell in last.body.cells}.items()
    rests = {
        c.key: why for c in draft.cells if (why := freshness.why_rest(draft, c, searches, now))
    }
    # A bad file is no reason to search, but it is reported by the run that remakes a broken one.
    remade = not told and any(
        s.state != "finished" for k, (_, s) in searches.items() if k in errors
    )
    if going := [state for state in states if state in sweeps.UNFINISHED]:
        reasons = [f"run {last.number} {STILL_GOING} ({len(going)} {sweep_state(going)})"]
    elif force:
        return outcome(outcome="started", run=last.number + 1), draft
    elif remade or len(rests) + len(errors) < len(draft.cells):
        due = [cell for cell in draft.cells if cell.key not in rests]
        draft = replace(draft, cells=due, resting=tuple(rests))
        return outcome(outcome="started", run=last.number + 1), draft
    else:
        reasons = sorted(rests.values())[-1:]
    reasons[:0] = [f"{key}: {why.rstrip('.')}" for key, why in errors.items()][:_PROBLEMS_TOLD]
    return outcome(outcome="skipped" if told else "failed", reason="; ".join(reasons)), draft
