"""Reads the best configurations of a stock Optuna study, for a warm start."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import optuna
from alembic.util import CommandError
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sqlalchemy import exc, make_url

from hpo.config.plan import Plan, WarmStart
from hpo.config.study_file import OptunaSource
from hpo.service.warm_start import fitted_winners
from trials.common.errors import InputError, shown, suggestion

_FIELD = "warm_start.optuna"


def warm_start_from(source: OptunaSource, plan: Plan, folder: Path) -> WarmStart:
    """Takes the `folder` of the study file, which the database's path is relative to."""
    directions, trials = _read(_file(source.optuna, folder), source.study)
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if not complete:
        raise InputError(
            f"warm_start.study is {shown(source.study)}, which has no complete trial. Name another."
        )
    names = {name for trial in complete for name in trial.params}
    searched = (each.name for each in plan.space.searched())
    if names.isdisjoint(searched) and not plan.spec.task.declares_space:
        raise InputError(
            f"warm_start.study is {shown(source.study)}, and this study searches none of its "
            f"parameters, {shown(sorted(names))}. Give the dimensions the same names."
        )
    # With several objectives, the first ranks them.
    complete.sort(
        key=lambda trial: trial.values[0], reverse=directions[0] == StudyDirection.MAXIMIZE
    )
    return WarmStart(
        source=source.study,
        winners=fitted_winners((trial.params for trial in complete), plan),
        failures=(),
        tries=sum(max(1, len(trial.intermediate_values)) for trial in trials),
    )


def _file(address: str, folder: Path) -> Path:
    if "://" in address:
        if not address.startswith(("sqlite:///", "sqlite+pysqlite:///")):
            # The address is not repeated, since it may hold a password.
            raise InputError(
                f"{_FIELD} is not a SQLite file. Copy the study to one with optuna.copy_study, and "
                "name that, as in sqlite:///old.db."
            )
        address = make_url(address).database or ""
    if not address.isprintable() or not (path := folder / address).is_file():
        raise InputError(f"{_FIELD} names {shown(address)}, which is no file. Check the path.")
    return path


def _read(path: Path, name: str) -> tuple[list[StudyDirection], list[optuna.trial.FrozenTrial]]:
    """Reads a copy, since Optuna writes to a database as it opens or upgrades it."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy.db")
        try:
            original = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
            with closing(original), closing(sqlite3.connect(copy)) as target:
                original.execute("SELECT count(*) FROM version_info")
                original.backup(target)
            storage = optuna.storages.RDBStorage(f"sqlite:///{copy}", skip_compatibility_check=True)
            storage.upgrade()
            try:
                if name not in (names := optuna.get_all_study_names(storage)):
                    advice = suggestion(name[:100], names) if names else "It holds none."
                    raise InputError(
                        f"warm_start.study is {shown(name)}, which {path.name} lacks. {advice}"
                    )
                study = optuna.load_study(study_name=name, storage=storage)
                return study.directions, study.get_trials(deepcopy=False)
            finally:
                storage.engine.dispose()
        except (sqlite3.Error, exc.SQLAlchemyError, optuna.exceptions.OptunaError, CommandError):
            raise InputError(
                f"{_FIELD} names {shown(path.name)}, which is not a database that Optuna "
                f"{optuna.__version__} can read. Name the file that create_study's storage did."
            ) from None
