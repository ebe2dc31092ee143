"""Provides connections and transactions that behave alike on Postgres and SQLite."""

import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import psutil
from sqlalchemy import (
    URL,
    Connection,
    Double,
    Insert,
    Table,
    create_engine,
    event,
    exc,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from hpo.schemas.errors import SqlError, UnavailableError
from hpo.schemas.limits import Limits
from trials.common.errors import InputError

if TYPE_CHECKING:
    from optuna.storages import RDBStorage

SQLITE_FILE = "hpo.db"
_POOL_SIZE = 5

_NETWORK_DISKS = (
    *("nfs", "cifs", "smb", "afpfs", "webdav", "afs", "9p"),
    *("lustre", "gpfs", "beegfs", "ceph", "glusterfs", "sshfs"),
)


def on_network_disk(path: Path) -> bool:
    mounts = [each for each in psutil.disk_partitions(True) if path.is_relative_to(each.mountpoint)]
    nearest = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return nearest is not None and nearest.fstype.removeprefix("fuse.").startswith(_NETWORK_DISKS)


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path, self._identity = path, self._identify(path)
        # The write-ahead log needs memory that all processes share, which a network disk lacks.
        self._journal = "delete" if on_network_disk(path) else "wal"

    def set_up(self, connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # `Database.writing` begins its own transactions.
        connection.execute("PRAGMA foreign_keys = ON")
        if connection.execute("PRAGMA journal_mode").fetchone()[0] != self._journal:
            with suppress(sqlite3.OperationalError):  # It is in use, and the next one tries again.
                connection.execute(f"PRAGMA journal_mode = {self._journal}")
        self._identity = self._identity or self._identify(self._path)

    @property
    def vanished(self) -> bool:
        """Says whether the file has gone, after which SQLite would write to it all the same."""
        return self._identity not in (None, self._identify(self._path))

    @staticmethod
    def _identify(path: Path) -> int | None:
        with suppress(OSError):
            return path.stat().st_ino
        return None


_POSTGRES_OPTIONS = {
    "connect_timeout": "4",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
    "application_name": "rainbow-hpo",
    "client_encoding": "utf8",
}
_USUAL_SECONDS, _SLOW_SECONDS = Limits().wait_seconds, 3_600
_READ_ONLY = "25006"
# Connections, logins, rights, deadlocks, locks, resources, shutdowns, disks and damaged data.
_POSTGRES_OUTAGES = (
    *("08", "28", "3D", "42501", "40", "55P03", "25P03"),
    *("53", "57", "58", "XX001", "XX002", _READ_ONLY),
)
_SQLITE_OUTAGES = {
    getattr(sqlite3, f"SQLITE_{name}")
    for name in (
        *("BUSY", "LOCKED", "PERM", "READONLY", "NOMEM", "IOERR"),
        *("FULL", "CANTOPEN", "PROTOCOL", "CORRUPT", "NOTADB"),
    )
}


class Now(FunctionElement[float]):
    """Gives the seconds since 1970 on the database's clock, which all services share."""

    type = Double()
    inherit_cache = True


@compiles(Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS DOUBLE PRECISION)"


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


def database_url(given: str | None, home: Path) -> URL:
    if not given:
        return URL.create("sqlite", database=str(home / SQLITE_FILE))
    advice = "Write postgresql://user:password@host:5432/database, or leave it out for SQLite."
    try:
        url = make_url(given.strip())
    except (exc.ArgumentError, ValueError):
        # The value is never echoed: a mistyped URL can hold its password anywhere.
        raise InputError(f"HPO_DB (--db) is not a database URL. {advice}") from None
    backend = url.get_backend_name()
    if backend == "sqlite" and url.database and url.database != ":memory:":
        return URL.create("sqlite", database=str(Path(url.database).resolve()))
    if backend not in ("postgres", "postgresql"):
        raise InputError(
            f"HPO_DB (--db) is a URL for {backend!r}, which is not supported. {advice}"
        )
    if "@" in f"{url.host}{url.database}":
        raise InputError("HPO_DB (--db) has a second @. In a password, write @ as %40.")
    # A bare postgresql:// would mean psycopg 3 to SQLAlchemy 2.1.
    return url.set(drivername="postgresql+psycopg2", query={**_POSTGRES_OPTIONS, **url.query})


class Database:
    def __init__(self, url: URL, seconds: float = _USUAL_SECONDS) -> None:
        """Takes the most `seconds` to wait for a connection, a lock or a statement's answer."""
        self.url, self._seconds = url, seconds
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._file = SqliteFile(Path(str(url.database))) if self.is_sqlite else None
        self._writer, options = threading.Lock(), self.engine_options(_POOL_SIZE)
        if self._file:
            self.engine = create_engine(url, **options)
            event.listen(self.engine, "connect", self._file.set_up)
        else:
            # By default, psycopg2 makes a round trip for each row of an update.
            self.engine = create_engine(url, executemany_mode="values_plus_batch", **options)

    def engine_options(self, connections: int) -> dict[str, Any]:
        waits: dict[str, Any] = {"timeout": self._seconds}
        if not self.is_sqlite:
            from hpo.storage.deadlines import BoundedConnection

            waits = {"connection_factory": partial(BoundedConnection, seconds=self._seconds)}
        return {
            "pool_pre_ping": not self.is_sqlite,
            "pool_size": connections,
            "max_overflow": 0,
            "pool_timeout": self._seconds,
            "connect_args": waits,
        }

    @property
    def label(self) -> str:
        """Names the database without the password, or the URL's query, which may hold it too."""
        url = self.url
        if self.is_sqlite:
            return str(url.database)
        return URL.create(
            "postgresql", url.username, None, url.host, url.port, url.database
        ).render_as_string()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.reachable(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, *, slow: bool = False, rebuilding: bool = False) -> Iterator[Connection]:
        """Opens a transaction, whose statements may take an hour if it is `slow`.

        With `rebuilding`, dropping a SQLite table deletes no other rows.
        """
        with self.reachable(), self._in_turn(), self.engine.begin() as connection:
            if self.is_sqlite:
                if rebuilding:
                    connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
                    connection.detach()  # It must not return to the pool like this.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif slow:
                cast(Any, connection.connection.dbapi_connection).seconds = _SLOW_SECONDS
                connection.detach()
            yield connection

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """Queues SQLite's writers here, where their turn comes far sooner than by its polling."""
        with ExitStack() as held:
            if self.is_sqlite:
                if not self._writer.acquire(timeout=self._seconds):
                    raise self._unavailable("another write holds its lock")
                held.callback(self._writer.release)
            yield

    @contextmanager
    def reachable(self) -> Iterator[None]:
        """Raises `UnavailableError` for what waiting or an operator cures, and else `SqlError`."""
        self._check_file()
        try:
            yield
        except (exc.IntegrityError, exc.DataError):
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            original = getattr(error, "orig", error)
            cause = " ".join(str(original).split())
            for secret in filter(None, (self.url.password, self.url.query.get("password"))):
                cause = re.sub(rf"(?<!\w){re.escape(str(secret))}(?!\w)", "***", cause)
            cause = cause[:300].rstrip(".?")
            if not _is_outage(original):
                raise SqlError(
                    f"The database answers, but it refused a statement: {cause}. If its tables "
                    "were changed by hand, restore them. Otherwise this is a fault in rainbow-hpo."
                ) from error
            if getattr(original, "pgcode", None) == _READ_ONLY:
                self.engine.dispose()  # After a failover, only new connections reach the primary.
            raise self._unavailable(cause) from None
        self._check_file()

    def _check_file(self) -> None:
        if self._file and self._file.vanished:
            raise UnavailableError(
                f"The database at {self.label} was deleted or replaced while it was open, so "
                "nothing can be stored. Stop what uses it, restore a backup, and start again."
            )

    def _unavailable(self, cause: str) -> UnavailableError:
        return UnavailableError(
            f"The database at {self.label} cannot be used: {cause}. Check HPO_DB (--db), that the "
            "database is running, and that its disk has room."
        )

    @cached_property
    def optuna_storage(self) -> "RDBStorage":
        """Opens Optuna's own view of the database, for reading."""
        from optuna.storages import RDBStorage

        url, options = self.url.render_as_string(hide_password=False), self.engine_options(2)
        with self.reachable():
            return RDBStorage(url, engine_kwargs=options)

    def close(self) -> None:
        self.engine.dispose()
        if storage := vars(self).pop("optuna_storage", None):
            storage.engine.dispose()


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _SQLITE_OUTAGES
    state = getattr(error, "pgcode", None)  # Without one, the server has not answered.
    return state is None or state.startswith(_POSTGRES_OUTAGES)


@contextmanager
def together(connection: Connection) -> Iterator[None]:
    """On Postgres, sends the statements inside it as one message. None of them may return rows."""
    if connection.dialect.name == "sqlite":
        yield
        return
    own: Any = connection.connection.dbapi_connection
    held: list[bytes] = []
    own.held = held
    try:
        yield
    finally:
        own.held = None
    if held:
        connection.exec_driver_sql(
            b";".join(held).decode(), execution_options={"no_parameters": True}
        )


def seconds_now(connection: Connection) -> float:
    return connection.scalar(select(Now())) or 0.0


@cache
def upserting(dialect: str, table: Table, key: tuple[str, ...]) -> Insert:
    """Returns a statement that inserts rows, each in place of any that has its `key`."""
    statement = (sqlite if dialect == "sqlite" else postgresql).insert(table).inline()
    rest = [each.name for each in table.c if not each.primary_key and each.name not in key]
    return statement.on_conflict_do_update(
        index_elements=key, set_={name: statement.excluded[name] for name in rest}
    )
