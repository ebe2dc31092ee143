"""Spares Postgres connections round trips, which cost a controller more than its statements do."""

import select
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import psycopg2
from psycopg2.extensions import STATUS_READY, encodings
from sqlalchemy import Connection, exc

from hpo.storage.deadlines import BoundedConnection, BoundedCursor

_TRUSTED_SECONDS = 1.0
# A frozen process must not hold a study's row, and so its lease, for ever. This goes with each
# transaction's first statement, since behind PgBouncer a session's setting would not hold.
_IDLE_LIMIT = "SET LOCAL idle_in_transaction_session_timeout = '30s'; "


class _HoldingCursor(BoundedCursor):
    connection: "ThriftyConnection"

    def execute(self, query: Any, values: Any = None) -> None:
        if self.connection.held is not None:
            self.connection.held.append(self.mogrify(query, values))
        elif self._begins_transaction():
            super().execute(_IDLE_LIMIT.encode() + self.mogrify(query, values))
        else:
            super().execute(query, values)

    def executemany(self, *arguments: Any, **options: Any) -> None:
        if self._begins_transaction():
            super().execute(_IDLE_LIMIT)
        super().executemany(*arguments, **options)

    def _begins_transaction(self) -> bool:
        return self.connection.status == STATUS_READY and not self.connection.autocommit


class ThriftyConnection(BoundedConnection):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.cursor_factory = _HoldingCursor
        self.held: list[bytes] | None = None
        self._answered = time.monotonic()

    def commit(self) -> None:
        super().commit()
        self._answered = time.monotonic()

    def check(self) -> None:
        """Pings the server, unless it has just answered and has not hung up since."""
        hung_up = select.poll()
        hung_up.register(self.socket, select.POLLIN)
        if time.monotonic() < self._answered + _TRUSTED_SECONDS and not hung_up.poll(0):
            return
        try:
            self.autocommit = True
            with self.cursor() as cursor:
                cursor.execute("SELECT 1")
            self.autocommit = False
        except psycopg2.Error as error:
            raise exc.InvalidatePoolError(str(error)) from error
        self._answered = time.monotonic()


@contextmanager
def in_one_message(connection: Connection) -> Iterator[None]:
    """Sends the statements inside it together, at its end. None of them may return rows."""
    own = cast(ThriftyConnection, connection.connection.dbapi_connection)
    held: list[bytes] = []
    own.held = held
    try:
        yield
    finally:
        own.held = None
    if held:
        message = b";".join(held).decode(encodings[own.encoding])
        connection.exec_driver_sql(message, execution_options={"no_parameters": True})
