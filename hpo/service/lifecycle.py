"""Creates, extends, pauses, resumes, cancels and deletes studies."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, get_args

from sqlalchemy import Connection, exc

from hpo.config.study_file import OptunaSource
from hpo.controller import cleanup
from hpo.controller.cleanup import Pending
from hpo.controller.own_trainers import changed_trainer
from hpo.controller.search import Search
from hpo.schemas.documents import ACTIVE_STATES
from hpo.schemas.errors import ConflictError, NotFoundError
from hpo.schemas.run import Role, Stop
from hpo.service.changes import ADJUSTABLE, is_extension, outgrows
from hpo.service.context import Context
from hpo.service.planning import Draft, check_spec
from hpo.service.redaction import Redactor
from hpo.service.warm_start import warm_start_from, warmed
from hpo.storage import audit, queries
from hpo.storage.change import Change, add_study, changing, delete_study
from hpo.storage.study import Study
from trials.common.errors import InputError, shown
from trials.common.files import remove
from trials.common.task import NO_SNAPSHOT
from trials.runners.runner import Runner

_MOST_RACES = 5
_GROWING = {"trials", "time"}


def submit(
    context: Context, draft: Draft, *, may_extend: bool, accept_changes: bool = False
) -> tuple[Study, bool]:
    """Creates the study, or finds or extends the one of its name. Also says whether it is new."""
    refusal = None
    for _ in range(_MOST_RACES):  # Other requests may create and delete this name meanwhile.
        with context.database.reading() as connection:
            replaced = _mended_by(draft, connection, context) if may_extend else None
        if not replaced:
            with suppress(NotFoundError):
                return _submit_again(context, draft, may_extend, accept_changes), False
        with ExitStack() as unstored:
            study = new_study(context, draft, unstored)
            try:
                with context.database.writing() as connection:
                    if replaced and (replaced := _mended_by(draft, connection, context, lock=True)):
                        unstored.enter_context(_changing_files(context, replaced))
                        delete_study(connection, replaced)
                        audit.record(connection, context.actor, "replace", "study", study.name)
                        study.owner = replaced.owner
                    add_study(connection, study)
                    audit.record(connection, context.actor, "create", "study", study.name)
                if replaced:
                    remove_files(context, replaced)
                return study, True
            except (exc.IntegrityError, ConflictError) as error:
                remove_files(context, study)
                refusal = error if isinstance(error, ConflictError) else None
    raise refusal or ConflictError(
        f"Other requests keep creating and deleting the study {study.name!r}. Try again."
    )


def _mended_by(
    draft: Draft, connection: Connection, context: Context, *, lock: bool = False
) -> Study | None:
    """Finds the study that the draft replaces: one whose trainer failed without giving a score.

    The mended trainer needs the whole budget, and the first trials.
    """
    try:
        study = queries.read_study(queries.study_row(connection, draft.plan.spec.name, lock=lock))
    except NotFoundError:
        return None
    old, new, kind = study.plan, draft.plan, study.plan.kind
    empty = study.state == "failed" and not study.progress.leader and study.sweep_id is None
    if not empty or kind is not new.kind or old.spec.problem_type or not old.runner.keeps_files:
        return None
    mended = (
        old.driven_by != "controller"
        or new.runner.changes_since(old.runner)
        or new.spec.task != old.spec.task
    )
    return study if mended and context.actor.may_change(study.owner) else None


def new_study(context: Context, draft: Draft, unstored: ExitStack) -> Study:
    """Builds a study and writes its input files. The caller stores it before `unstored` closes."""
    plan = draft.plan
    if isinstance(plan.spec.warm_start, str) and not plan.warm_start:
        plan = warmed(context, plan, plan.spec.warm_start)
    elif isinstance(plan.spec.warm_start, OptunaSource) and draft.folder and not plan.warm_start:
        plan = plan.changed(warm_start=warm_start_from(plan.spec.warm_start, plan, draft.folder))
    study = Study(plan.spec.name, draft.written, plan, uuid.uuid4().hex, owner=context.actor.name)
    if plan.driven_by == "workers":
        study.state = "running"
    if plan.retrains:
        study.stage = "finalists"
    unstored.enter_context(_changing_files(context, study))
    try:
        _write_inputs(context, study, draft)
    except BaseException:
        remove_files(context, study)
        raise
    return study


def _changing_files(
    context: Context, study: Study, *, droppable: bool = True
) -> AbstractContextManager[None]:
    folder = context.home.study(study.uid).path
    return Pending(context.home, context.database).changing(folder, droppable=droppable)


def remove_files(context: Context, study: Study) -> None:
    remove(context.home.study(study.uid).path)


def _write_inputs(context: Context, study: Study, draft: Draft) -> None:
    folder = context.home.study(study.uid)
    context.make_folder(folder.path)
    if study.plan.task != NO_SNAPSHOT:
        draft.write_inputs(folder.path, test=True)


@contextmanager
def _changing(context: Context, name: str, action: str) -> Iterator[Change]:
    """Yields a change to a study that the actor may change, and records it if its state moved."""
    with changing(context.database, name) as change:
        context.actor.require_owner("study", name, change.study.owner)
        before = change.study.state
        yield change
        if change.study.state != before:
            audit.record(change.flushed(), context.actor, action, "study", name)


def _submit_again(context: Context, draft: Draft, may_extend: bool, accept_changes: bool) -> Study:
    with changing(context.database, draft.plan.spec.name) as change:
        study, plan, actor = change.study, draft.plan, context.actor
        # Before any comparison, whose words could show another's settings.
        actor.require_owner("study", study.name, study.owner, creating=not may_extend)
        if study.state == "failed" and not study.progress.leader and study.plan.task.code_hash:
            study.plan = study.plan.changed(task=plan.task)  # Its code may have been mended.
            change.save_plan()
        extends = is_extension(study, draft.written, plan, may_extend=may_extend)
        _follow_trainer(context, change, plan.runner, accept_changes)
        if extends:
            _extend(context, change, draft)
            audit.record(change.flushed(), actor, "extend", "study", study.name)
        for key, action in ADJUSTABLE.items() if may_extend else ():
            if (value := getattr(plan.spec, key)) != getattr(study.plan.spec, key):
                spec = study.plan.spec.model_copy(update={key: value})
                study.plan, study.written = study.plan.changed(spec=spec), draft.written
                _forgive_attempts(change)
                change.redefine()
                audit.record(change.flushed(), actor, action, "study", study.name)
        if not study.progress.files_removed:
            # The database may have outlived the home. The lock keeps a deletion out.
            _write_inputs(context, study, draft)
            _restore_policy(context, change)
    return study


def _follow_trainer(context: Context, change: Change, runner: Runner, accept: bool) -> None:
    """Raises `ConflictError` if the study's trainer has changed, and that was not accepted."""
    study = change.study
    if not runner.changes_since(study.plan.runner):
        return
    running = queries.unfinished_runs(change.flushed(), study, "search")
    scored = study.has_scored or any(run.usable for run in running)
    try:
        study.plan = changed_trainer(study, runner, scored=scored, accept=accept)
    except ConflictError as error:
        raise ConflictError(Redactor(context, study).text(str(error))) from None
    change.redefine()
    if scored:
        audit.record(change.flushed(), context.actor, "accept changes", "study", study.name)


def extend(
    context: Context, name: str, budget: dict[str, Any], accept_changes: bool = False
) -> Study:
    """Gives a study a larger `budget` of trials or time. Its data is not read again."""
    with changing(context.database, name) as change:
        study = change.study
        context.actor.require_owner("study", name, study.owner)
        if not budget:
            raise InputError("Neither trials nor time is given. A study needs one as its limit.")
        kept = {k: v for k, v in (study.written.get("budget") or {}).items() if k not in _GROWING}
        draft = check_spec(study.written | {"budget": kept | budget}, context)
        time, trials = draft.plan.spec.budget.time, draft.plan.trials
        # A study that had only its trials as a limit may go on by time.
        by_time = not study.plan.spec.budget.time and trials > study.plan.trials
        if not (outgrows(draft.plan, study.plan) or (by_time and (time or 0) > study.seconds)):
            raise InputError(
                f"budget is {shown(budget)}, which is no larger than the study's. Raise its "
                "trials or its time, and lower neither."
            )
        _follow_trainer(context, change, study.plan.runner.as_it_is_now(), accept_changes)
        _extend(context, change, draft)
        audit.record(change.flushed(), context.actor, "extend", "study", name)
    return study


def _extend(context: Context, change: Change, draft: Draft) -> None:
    study, plan = change.study, draft.plan
    if source := study.plan.retrains:
        raise ConflictError(
            f"The study {study.name!r} searches nothing, so it has no budget to raise. Retrain "
            f"{source!r} under another name, with more seeds or steps."
        )
    _end_unfinished(context, change, get_args(Role)[1:], "the study was extended")
    _forgive_attempts(change)
    grown = plan.spec.budget.model_dump(include=_GROWING)
    budget = study.plan.spec.budget.model_copy(update=grown)
    spec = study.plan.spec.model_copy(update={"budget": budget})
    study.plan = study.plan.changed(spec=spec, trials=plan.trials)
    study.written, study.stage, study.progress.restoring = draft.written, "search", None
    study.extensions, study.progress.stopped = study.extensions + 1, False
    _queue(study)
    change.redefine()


def _restore_policy(context: Context, change: Change) -> bool:
    """Queues an ended study to train its policy again, if that is missing or damaged."""
    study, folder = change.study, context.home.study(change.study.uid)
    ended = study.state in ("finished", "cancelled")
    if not ended or not study.plan.runner.keeps_files or study.progress.files_removed:
        return False
    seeds = [queries.run(change.flushed(), study, *key) for key in study.exported_runs]
    if all(folder.is_intact(seed) for seed in seeds):
        return False
    study.progress.restoring = study.state, study.message
    study.stage = "finalists" if study.stage == "done" else study.stage
    _queue(study)
    return True


def _queue(study: Study) -> None:
    if study.progress.files_removed or study.plan.task == NO_SNAPSHOT:
        raise ConflictError(
            f"The study {study.name!r} has no files to go on from. Start a new run of its sweep."
        )
    if study.state == "failed":
        if study.progress.leader is None and study.progress.counts.ended >= study.plan.trials:
            raise ConflictError(
                f"The study {study.name!r} spent its {study.plan.trials} trials without a usable "
                "score. Raise budget.trials to go on, or delete it."
            )
        if (
            study.progress.leader is None
            and 0 < (study.plan.spec.budget.time or 0) <= study.seconds
        ):
            raise ConflictError(
                f"The study {study.name!r} spent its time without a usable score. Raise "
                "budget.time to go on, or delete it."
            )
        study.progress.retried_from = study.progress.counts.total
    study.state = "running" if study.plan.driven_by == "workers" else "queued"
    study.error = study.message = study.progress.clock = None
    study.progress.refused = False
    if study.plan.driven_by == "caller":
        study.message = "It goes on when its call of hpo.tune or hpo.run is made again."


def _forgive_attempts(change: Change) -> None:
    """Keeps the attempts that a user interrupts from counting toward a trial being `lost`."""
    for role in get_args(Role):
        for trial in queries.unfinished_runs(change.flushed(), change.study, role):
            trial.attempts.stalls = 0
            change.save_run(trial)


def _end_unfinished(context: Context, change: Change, roles: Sequence[Role], why: str) -> None:
    study, folder = change.study, context.home.study(change.study.uid)
    for role in roles:
        if role == "search":
            Search(study, folder, lambda: change, change.flushed()).cancel(why)
            continue
        for run in queries.unfinished_runs(change.flushed(), study, role):
            if run.serves in roles:  # A search that goes on keeps its parts.
                run.end(Stop("cancelled", why))
                change.save_run(run)


def _refuse(study: Study, verb: str) -> ConflictError:
    return ConflictError(
        f"The study {study.name!r} is {study.state}, so it cannot be {verb}. To go on with it, "
        "give it a larger budget."
    )


def pause(context: Context, name: str) -> Study:
    with _changing(context, name, "pause") as change:
        study = change.study
        if study.state in ACTIVE_STATES:
            study.state, study.message = "paused", None
            _forgive_attempts(change)
        elif study.state != "paused":
            raise _refuse(study, "paused")
    return study


def resume(context: Context, name: str, accept_changes: bool = False) -> Study:
    """Resumes a paused study, a failed one that was mended, or an ended one's lost policy."""
    with _changing(context, name, "resume") as change:
        study = change.study
        if accept_changes:  # Otherwise its controller pauses it again, and says why.
            _follow_trainer(context, change, study.plan.runner.as_it_is_now(), accept_changes)
        if study.state in ("paused", "failed"):
            _queue(study)
        elif study.state not in ACTIVE_STATES and not _restore_policy(context, change):
            raise _refuse(study, "resumed")
    return study


def cancel(context: Context, name: str) -> Study:
    with ExitStack() as untidy:
        with _changing(context, name, "cancel") as change:
            study = change.study
            if study.state not in (*ACTIVE_STATES, "paused", "cancelled"):
                raise _refuse(study, "cancelled")
            _end_unfinished(context, change, get_args(Role), "the study was cancelled")
            study.state, study.message, study.progress.restoring = "cancelled", None, None
            untidy.enter_context(_changing_files(context, study, droppable=False))
        cleanup.tidy(context.database, context.home, study.uid)
    return study


def delete(context: Context, name: str) -> None:
    with ExitStack() as unowned:
        with context.database.writing(slow=True) as connection:
            study = queries.read_study(queries.study_row(connection, name, lock=True))
            context.actor.require_owner("study", name, study.owner)
            unowned.enter_context(_changing_files(context, study))
            delete_study(connection, study)
            audit.record(connection, context.actor, "delete", "study", name)
        remove_files(context, study)
