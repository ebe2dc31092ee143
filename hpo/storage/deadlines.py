"""Cuts off a Postgres connection that has waited too long for an answer.

psycopg2 waits for ever where a proxy swallows bytes or the server is frozen: the peer's kernel
still answers keep-alives, and the server's own time-outs never fire.
"""

import math
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from psycopg2 import OperationalError, extensions

_TICK_SECONDS = 0.25
# A frozen process must not hold a study's row, and so its lease, for ever. This goes with each
# transaction's first statement, since behind PgBouncer a session's setting would not hold.
_IDLE_LIMIT = "SET LOCAL idle_in_transaction_session_timeout = '30s'; "

_waiting: dict["BoundedConnection", float] = {}
"""For each connection that waits for an answer, the seconds that it may still wait."""
_changing = threading.Lock()


class BoundedCursor(extensions.cursor):
    connection: "BoundedConnection"

    def execute(self, query: Any, values: Any = None) -> None:
        if self.connection.held is not None:
            return self.connection.held.append(self.mogrify(query, values))
        with self.connection.bounded():
            return super().execute(self._preamble() + self.mogrify(query, values))

    def executemany(self, *arguments: Any, **options: Any) -> None:
        with self.connection.bounded():
            if preamble := self._preamble():
                super().execute(preamble)
            super().executemany(*arguments, **options)

    def _preamble(self) -> bytes:
        begins = self.connection.status == extensions.STATUS_READY
        return _IDLE_LIMIT.encode() if begins and not self.connection.autocommit else b""


class BoundedConnection(extensions.connection):
    def __init__(self, *arguments: Any, seconds: float = math.inf) -> None:
        super().__init__(*arguments)
        self.cursor_factory, self.seconds = BoundedCursor, seconds
        self.held: list[bytes] | None = None
        """While it is a list, statements go there and not to the server."""
        # A copy: libpq may close its descriptor, whose number another file could then get.
        self.socket = socket.socket(fileno=os.dup(self.fileno()))
        _start_watching(os.getpid())

    @contextmanager
    def bounded(self) -> Iterator[None]:
        with _changing:
            _waiting[self] = self.seconds
        try:
            yield
        except OperationalError:
            if _waiting[self] <= 0:
                raise OperationalError(f"it did not answer within {self.seconds:g} s") from None
            raise
        finally:
            with _changing:
                del _waiting[self]

    def commit(self) -> None:
        with self.bounded():
            super().commit()

    def rollback(self) -> None:
        with self.bounded():
            super().rollback()

    def close(self) -> None:
        super().close()
        self.socket.close()


@cache
def _start_watching(pid: int) -> None:
    """Starts one thread for each `pid`, since a forked process has none."""
    threading.Thread(target=_watch, daemon=True).start()


def _watch() -> None:
    while True:
        time.sleep(_TICK_SECONDS)  # Ticks are counted, so a stall of our own uses up nothing.
        with _changing:
            for connection in _waiting:
                _waiting[connection] -= _TICK_SECONDS
                if _waiting[connection] <= 0:
                    with suppress(OSError):
                        connection.socket.shutdown(socket.SHUT_RDWR)
