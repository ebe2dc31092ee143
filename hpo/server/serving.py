"""Runs the API under uvicorn, with the controller in a process beside it."""

import os
import signal
import socket
import sys
from contextlib import ExitStack

import uvicorn

from hpo.server.access import is_loopback
from hpo.server.app import create_app
from hpo.server.credentials import Credentials
from hpo.server.supervisor import Supervisor
from hpo.service.context import Context
from trials.common.errors import InputError, shown

_DRAIN_SECONDS = 3


def _tokens(host: str) -> tuple[str | None, str | None]:
    write, read = (
        os.environ.get(name, "").strip() or None for name in ("HPO_TOKEN", "HPO_READ_TOKEN")
    )
    if not write and not is_loopback(host):
        raise InputError(
            f"--host is {shown(host)}, which is beyond loopback, and HPO_TOKEN is not set. Set it "
            "to a long random secret, such as the output of `openssl rand -hex 32`."
        )
    if read and write in (None, read):
        raise InputError(
            "HPO_READ_TOKEN needs a different HPO_TOKEN beside it, or anyone could write."
        )
    return write, read


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1_024)
    except OSError as error:
        raise InputError(
            f"--host {host} with --port {port} cannot be used: {error.strerror}. Choose others."
        ) from None
    # Inherited by each connection. Without it, a kept-alive one waits 40 ms for every answer.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(context: Context, *, host: str, port: int, workers: int | None) -> None:
    tokens = _tokens(host)
    with _listen(host, port) as listener, ExitStack() as running:
        credentials = Credentials(context.database, *tokens)
        supervisor = Supervisor(context, workers)
        running.callback(supervisor.stop)
        app = create_app(context, credentials, supervisor, lambda: server.should_exit)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS)
        server: uvicorn.Server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has drained, which would skip our own draining.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        address = f"[{host}]" if ":" in host else host
        print(
            f"Serving on http://{address}:{listener.getsockname()[1]} (pages at /, Optuna at "
            f"/dashboard, the API at /docs), with the database at {context.database.label}",
            file=sys.stderr,
            flush=True,
        )
        server.run([listener])
