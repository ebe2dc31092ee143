"""Sets up an empty database, and upgrades an older one when asked to."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sqlalchemy import Connection, column, func, inspect, select, table, text

from hpo.schemas.errors import UnavailableError
from hpo.storage.database import Database
from hpo.storage.schema import REVISION, VERSION_TABLE
from trials.common.errors import InputError

_ADVISORY_LOCK = 0x68706F
_LOCK_SECONDS = 600


def stored_revision(database: Database) -> str | None:
    with database.reading() as connection:
        return _revision(connection)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(
        select(column("version_num")).select_from(table(VERSION_TABLE))
    )
    return found


def require_current(database: Database) -> None:
    revision = stored_revision(database)
    if revision is None:
        upgrade(database)
    elif revision != REVISION:
        _refuse_newer(database, revision)
        raise InputError(
            f"The database at {database.label} is at revision {revision}, and this release needs "
            f"{REVISION}. Back it up, then run `hpo db upgrade`."
        )


def upgrade(database: Database) -> str | None:
    """Brings the schema up to date, and returns the revision that the database had before."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    with _exclusively(database):
        before = stored_revision(database)
        if before is not None:
            _refuse_newer(database, before)
        _set_up_optuna(database)
        with database.writing(slow=True, rebuilding=True) as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    return before


def _scripts() -> Path:
    """Finds the migrations, which are inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return next(p for p in (package / "migrations", package.parent / "migrations") if p.is_dir())


def _refuse_newer(database: Database, revision: str) -> None:
    if not any((_scripts() / "versions").glob(f"{revision if revision.isdigit() else '-'}_*.py")):
        raise InputError(
            f"The database at {database.label} is at revision {revision}, newer than this "
            f"release's {REVISION}. Upgrade rainbow-hpo."
        )


def _set_up_optuna(database: Database) -> None:
    try:
        database.optuna_storage.remove_session()  # Opening it makes its tables.
    except RuntimeError as error:
        raise InputError(f"Optuna's tables in {database.label} do not fit: {error}") from None
    database.optuna_storage.engine.dispose()


@contextmanager
def _exclusively(database: Database) -> Iterator[None]:
    """Holds a lock on migrating, since several services may start on an empty database at once."""
    if database.is_sqlite:
        from filelock import FileLock

        with ExitStack() as held:
            try:
                held.enter_context(FileLock(f"{database.url.database}.lock", _LOCK_SECONDS))
            except OSError as error:
                raise UnavailableError(
                    f"The database at {database.label} cannot be locked ({error}), and SQLite "
                    "needs locks. Put it on a local disk, or set HPO_DB to a Postgres database."
                ) from None
            yield
    else:
        with database.writing(slow=True) as connection:
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            yield
