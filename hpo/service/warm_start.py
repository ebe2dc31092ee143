"""Carries the winners and failures of an earlier study, ours or Optuna's, into a new space."""

import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import optuna
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sqlalchemy import exc, make_url

from hpo.analysis.ranking import result_rank
from hpo.config.plan import Plan, WarmStart
from hpo.config.study_file import OptunaSource
from hpo.schemas.errors import NotFoundError
from hpo.schemas.run import Run
from hpo.selection.verdict import record_search
from hpo.service.context import Context
from hpo.storage import queries
from hpo.storage.study import Study
from trials.common.choices import as_text
from trials.common.contract import Params
from trials.common.errors import InputError, shown, suggestion

_MOST_WINNERS = 5
_FIELD = "warm_start.optuna"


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
        if (fitted := plan.fitted(params)) not in winners:
            winners.append(fitted)
    return tuple(winners)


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
    from alembic.util import CommandError  # It is slow to load.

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
