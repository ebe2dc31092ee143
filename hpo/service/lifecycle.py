"""Creates, extends, pauses, resumes, cancels and deletes studies."""

import shutil
import uuid
from typing import get_args

from sqlalchemy import exc

from hpo.controller import cleanup
from hpo.domain.documents import ACTIVE_STATES
from hpo.domain.errors import ConflictError, NotFoundError
from hpo.domain.spec import OptunaSource
from hpo.domain.study import Study
from hpo.domain.trial import Ending, Role
from hpo.search.history import ELITE, RECENT
from hpo.search.search import Search
from hpo.service.context import Context
from hpo.service.optuna_source import warm_start_from
from hpo.service.planning import Draft
from hpo.service.warm_start import warmed
from hpo.specs.changes import is_extension
from hpo.store import queries, studies
from hpo.store.change import Change
from trials.tasks.kind import UNPINNED


def submit(context: Context, draft: Draft, *, may_extend: bool) -> tuple[Study, bool]:
    """Creates the study, or finds or extends the one of its name. Also says whether it is new."""
    try:
        return _submit_again(context, draft, may_extend), False
    except NotFoundError:
        study = new_study(context, draft)
    try:
        with context.database.writing() as connection:
            studies.add_study(connection, study)
    except (exc.IntegrityError, ConflictError) as refusal:
        remove_files(context, study)
        try:  # Another request for the same name may have got there first.
            return _submit_again(context, draft, may_extend), False
        except NotFoundError:
            raise refusal from None
    return study, True


def new_study(context: Context, draft: Draft) -> Study:
    """Builds a study and writes its input files. Storing it is left to the caller."""
    plan = draft.plan
    if isinstance(plan.spec.warm_start, str) and not plan.warm_start:
        plan = warmed(context, plan, plan.spec.warm_start)
    elif isinstance(plan.spec.warm_start, OptunaSource) and draft.folder and not plan.warm_start:
        plan = plan.changed(warm_start=warm_start_from(plan.spec.warm_start, plan, draft.folder))
    study = Study(plan.spec.name, draft.written, plan, uid=uuid.uuid4().hex)
    if plan.kind.ask_and_tell:
        study.state = "running"
    try:
        _write_inputs(context, study, draft)
    except BaseException:
        remove_files(context, study)
        raise
    return study


def remove_files(context: Context, study: Study) -> None:
    shutil.rmtree(context.home.study(study.uid).path, ignore_errors=True)


def _write_inputs(context: Context, study: Study, draft: Draft) -> None:
    folder = context.home.study(study.uid)
    context.make_folder(folder.path)
    if study.plan.task != UNPINNED:
        draft.write_inputs(folder.path, test=True)


def _submit_again(context: Context, draft: Draft, may_extend: bool) -> Study:
    with studies.changing(context.database, draft.plan.spec.name) as change:
        study, plan = change.study, draft.plan
        if is_extension(study, draft.written, plan, may_extend=may_extend):
            _end_running(change, ("finalist", "refit", "test"), "the study was extended")
            _forgive_attempts(change)
            grown = plan.spec.budget.model_dump(include={"trials", "time"})
            budget = study.plan.spec.budget.model_copy(update=grown)
            spec = study.plan.spec.model_copy(update={"budget": budget})
            study.plan = study.plan.model_copy(update={"spec": spec, "trials": plan.trials})
            study.written, study.stage = draft.written, "search"
            study.extensions += 1
            _queue(study)
            change.redefine()
    _write_inputs(context, study, draft)  # The database may have outlived the home.
    return study


def _queue(study: Study) -> None:
    if study.tally.files_removed or study.plan.task == UNPINNED:
        raise ConflictError(
            f"The study {study.name!r} has no files to go on from. Start a new run of its sweep."
        )
    if study.state == "failed":
        if study.tally.leader is None and study.tally.counts.ended >= study.plan.trials:
            raise ConflictError(
                f"The study {study.name!r} spent its {study.plan.trials} trials without a usable "
                "score. Raise budget.trials to go on, or delete it."
            )
        study.tally.retried_from = study.tally.counts.total
    study.state = "running" if study.plan.kind.ask_and_tell else "queued"
    study.error = study.message = study.tally.clock = None
    study.tally.refused = False
    if study.plan.kind.needs_caller:
        study.message = "It goes on when hpo.tune is called again with its function."


def _forgive_attempts(change: Change) -> None:
    """Keeps the attempts that a user interrupts from counting toward a trial being `lost`."""
    for role in get_args(Role):
        for trial in queries.running_trials(change.connection, change.study, role):
            trial.stalls = 0
            change.save_trial(trial)


def load_search(change: Change) -> Search:
    history = queries.history(change.connection, change.study, recent=RECENT, elite=ELITE)
    return Search(change.study, history)


def _end_running(change: Change, roles: tuple[Role, ...], why: str) -> None:
    search = load_search(change)
    for role in roles:
        running = queries.running_trials(change.connection, change.study, role)
        for trial in running:
            known = (search.history.get(trial.number) if role == "search" else None) or trial
            search.end(known, Ending("cancelled", why))
            change.save_trial(known)


def _refuse(study: Study, verb: str) -> ConflictError:
    return ConflictError(
        f"The study {study.name!r} is {study.state}, so it cannot be {verb}. To go on with it, "
        "give it a larger budget."
    )


def pause(context: Context, name: str) -> Study:
    with studies.changing(context.database, name) as change:
        study = change.study
        if study.state in ACTIVE_STATES:
            study.state, study.message = "paused", None
            _forgive_attempts(change)
        elif study.state != "paused":
            raise _refuse(study, "paused")
    return study


def resume(context: Context, name: str) -> Study:
    """Resumes a paused study, or a failed one whose trainer has since been mended."""
    with studies.changing(context.database, name) as change:
        study = change.study
        if study.state in ("paused", "failed"):
            _queue(study)
        elif study.state not in ACTIVE_STATES:
            raise _refuse(study, "resumed")
    return study


def cancel(context: Context, name: str) -> Study:
    with studies.changing(context.database, name) as change:
        study = change.study
        if study.state in (*ACTIVE_STATES, "paused"):
            _end_running(change, get_args(Role), "the study was cancelled")
            study.state, study.message = "cancelled", None
        elif study.state != "cancelled":
            raise _refuse(study, "cancelled")
    cleanup.remove_unneeded(context.home.study(study.uid), study)
    return study


def delete(context: Context, name: str) -> None:
    remove_files(context, studies.delete_study(context.database, name))
