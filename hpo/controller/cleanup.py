"""Deletes the files that nothing will read again."""

from collections.abc import Iterable
from contextlib import suppress

from hpo.domain.documents import ACTIVE_STATES
from hpo.domain.home import CHECKPOINTS, Home, StudyFolder
from hpo.domain.study import Study
from hpo.domain.trial import Role, Trial
from hpo.store import queries, schema
from hpo.store.database import Database
from trials.contract import TABLES_SUFFIX
from trials.files import remove, remove_abandoned


def policy_trials(study: Study) -> set[tuple[Role, int]]:
    """Returns the trials whose checkpoint is the policy, or may become it after an extension."""
    leader, kept = study.tally.leader, set(study.policy_trials)
    if leader:
        kept.add(("search", leader.best.number))
    return kept


def drop_checkpoints(folder: StudyFolder, role: Role, number: int) -> None:
    for path in list(folder.trial(role, number).glob(f"{CHECKPOINTS}*")):
        remove(path)


def drop_uncommitted(folder: StudyFolder, trial: Trial) -> None:
    """Deletes a trial's checkpoints, except the one that the database names.

    Call it only while no worker has the trial. The folder of a user's trainer is left alone, and
    so are its earlier ones until it has ended, since its files may refer to them.
    """
    current = folder.checkpoints(trial)
    if trial.state != "running":
        for path in set(current.parent.glob(f"{CHECKPOINTS}*")) - {current}:
            remove(path)
    if trial.checkpoint is not None:
        with suppress(OSError):
            for path in set(current.iterdir()) - {folder.saved(trial)}:
                remove(path)


def remove_unneeded(folder: StudyFolder, study: Study, needed: Iterable[Trial]) -> None:
    """Deletes what a crash or a cancellation left, but the checkpoints of the `needed` trials."""
    kept = {folder.trial(trial.role, trial.number): trial for trial in needed}
    for path in list(folder.path.glob(f"*/{CHECKPOINTS}*")):
        if path.parent not in kept:
            remove(path)
    for trial in kept.values():
        if trial.state != "running":
            drop_uncommitted(folder, trial)
    for pattern in (".*", "*/.*"):
        remove_abandoned(folder.path, pattern)
    if study.state not in ACTIVE_STATES:  # A worker builds them again if it is ever asked to.
        for path in folder.path.glob(f"*{TABLES_SUFFIX}*"):
            remove(path)


def tidy(database: Database, home: Home, uid: str, *, droppable: bool = False) -> bool:
    """Clears up after a study that has ended. It returns False for one that may yet go on.

    The folder of a study that is not in the database is removed only if it is `droppable`.
    """
    folder, columns = home.study(uid), schema.studies.c
    with database.reading() as connection:
        found = queries.studies_where(connection, columns.uid == uid)
        if found and found[0].state not in ("finished", "cancelled"):
            return found[0].state == "failed"  # It keeps its files, to be resumed.
        kept = [queries.trial(connection, s, *key) for s in found for key in policy_trials(s)]
    if found[0].tally.files_removed if found else droppable:
        remove(folder.path)
    elif found:
        remove_unneeded(folder, found[0], kept)
    return True
