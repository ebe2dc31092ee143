"""Provides connections and transactions that behave alike on Postgres and SQLite."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Double, create_engine, event, exc, make_url, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from hpo.domain.errors import UnavailableError
from trials.errors import InputError

SQLITE_FILE = "hpo.db"
_POOL_SIZE = 5
_POSTGRES_OPTIONS = {
    "connect_timeout": "4",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
    "application_name": "rainbow-hpo",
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
    def __init__(self, url: URL) -> None:
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = create_engine(
            url,
            pool_pre_ping=not self.is_sqlite,
            pool_size=_POOL_SIZE,
            max_overflow=0,
            connect_args={"timeout": 30} if self.is_sqlite else {},
        )
        event.listen(self.engine, "connect", _set_up_sqlite if self.is_sqlite else _set_up_postgres)
        # SQLite's waiters poll, so threads that queue here get their turn far sooner.
        self._writer = threading.Lock() if self.is_sqlite else nullcontext()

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
    def writing(self, *, rebuilding: bool = False) -> Iterator[Connection]:
        """Opens a transaction. With `rebuilding`, dropping a SQLite table deletes no other rows."""
        with self._writer, self.reachable(), self.engine.begin() as connection:
            if self.is_sqlite:
                if rebuilding:
                    connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
                    connection.detach()  # It must not return to the pool like this.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def reachable(self) -> Iterator[None]:
        """Turns the errors that waiting or an operator can cure into `UnavailableError`."""
        try:
            yield
        except (exc.IntegrityError, exc.DataError):
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            for secret in filter(None, (self.url.password, self.url.query.get("password"))):
                cause = re.sub(rf"(?<!\w){re.escape(str(secret))}(?!\w)", "***", cause)
            raise UnavailableError(
                f"The database at {self.label} cannot be used: {cause[:300].rstrip('.?')}. "
                "Check HPO_DB (--db), that the database is running, and that its disk has room."
            ) from None

    def close(self) -> None:
        self.engine.dispose()


def _set_up_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # `writing` begins its own transactions.
    connection.execute("PRAGMA foreign_keys = ON")


def _set_up_postgres(connection: Any, _: object) -> None:
    # A frozen process must not hold a study's row, and so its lease, for ever.
    with connection.cursor() as cursor:
        cursor.execute("SET idle_in_transaction_session_timeout = '30s'")
    connection.commit()


def seconds_now(connection: Connection) -> float:
    return connection.scalar(select(Now())) or 0.0
