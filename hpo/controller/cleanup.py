"""Deletes the checkpoints that nothing will read again."""

import shutil
from collections.abc import Iterable
from contextlib import suppress

from hpo.domain.documents import ACTIVE_STATES
from hpo.domain.home import Home, StudyFolder
from hpo.domain.study import Study
from hpo.domain.trial import Role, Trial
from hpo.store import queries, schema
from hpo.store.database import Database
from trials.contract import TABLES_SUFFIX


def policy_trials(study: Study) -> set[tuple[Role, int]]:
    """Returns the trials whose checkpoint is the policy, or may become it after an extension."""
    leader, kept = study.tally.leader, set(study.policy_trials)
    if leader:
        kept.add(("search", leader.best.number))
    return kept


def drop_checkpoints(folder: StudyFolder, role: Role, number: int) -> None:
    shutil.rmtree(folder.checkpoints(role, number), ignore_errors=True)


def drop_uncommitted(folder: StudyFolder, trial: Trial) -> None:
    """Deletes a trial's checkpoints, except the one that the database names.

    Call it only while no worker has the trial. A trainer command's files are left alone.
    """
    if trial.checkpoint is None:
        return
    with suppress(OSError):
        for path in folder.checkpoints(trial.role, trial.number).iterdir():
            if path.name != trial.checkpoint:
                path.unlink()


def remove_unneeded(folder: StudyFolder, study: Study, needed: Iterable[Trial] = ()) -> None:
    """Deletes the checkpoints and cached tables that a crash or a cancellation left behind.

    It keeps the checkpoints of the study's policy and of the `needed` trials.
    """
    kept = policy_trials(study) | {(trial.role, trial.number) for trial in needed}
    paths = {folder.checkpoints(role, number) for role, number in kept}
    for path in folder.path.glob("*/checkpoints"):
        if path not in paths:
            shutil.rmtree(path, ignore_errors=True)
    if study.state not in ACTIVE_STATES:  # A worker builds them again if it is ever asked to.
        for path in folder.path.glob(f"*{TABLES_SUFFIX}"):
            path.unlink(missing_ok=True)


def after_release(database: Database, home: Home, released: Study) -> None:
    """Deletes what a stopped worker wrote after its study was cancelled or deleted."""
    with database.reading() as connection:
        found = queries.studies_where(connection, schema.studies.c.id == released.id)
    if not found:
        shutil.rmtree(home.study(released.uid).path, ignore_errors=True)
    elif found[0].state == "cancelled":
        remove_unneeded(home.study(released.uid), found[0])
