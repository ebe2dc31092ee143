"""Runs the controller in a process beside the API, as `python -m hpo.service.background`.

It has its own process so that no slow page can cost it a lease. Its settings come on standard
input, where no process list shows a password, and it leaves when that input ends.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hpo.domain.errors import UnavailableError
from hpo.service import external
from hpo.service.context import Context
from hpo.service.running import start_controller
from hpo.service.sweeps import retention, webhooks
from hpo.service.sweeps.scheduler import Scheduler
from trials.errors import InputError

_log = logging.getLogger(__name__)

_CHORE_SECONDS = 1.0
_DRAIN_SECONDS = 6.0


class Background:
    """Starts the controller's process from the API's, and restarts it whenever it dies."""

    def __init__(self, context: Context, workers: int | None) -> None:
        self._settings = json.dumps({**context.settings, "workers": workers}).encode() + b"\n"
        self._stopping = threading.Event()
        self._process = self._start()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._stopping.set()
        self._watcher.join()
        self._hang_up()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_DRAIN_SECONDS)
        self._process.kill()

    def _start(self) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hpo.service.background"],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.write(self._settings)
        return process

    def _hang_up(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()

    def _watch(self) -> None:
        while not self._stopping.wait(_CHORE_SECONDS):
            if not self.alive:
                _log.warning(
                    "The controller ended (%s); starting another.", self._process.returncode
                )
                self._hang_up()
                self._process = self._start()


def _repeat(chore: Callable[[], object], stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            chore()
        except UnavailableError:
            pass  # The controller says so, once.
        except Exception:
            _log.exception("A background task failed, and will be tried again")
            stopping.wait(10 * _CHORE_SECONDS)
        stopping.wait(_CHORE_SECONDS)


def _wait_for_hang_up(stopping: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    stopping.set()


def main() -> None:
    logging.basicConfig(format="%(asctime)s controller: %(message)s")
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    settings = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_wait_for_hang_up, args=[stopping], daemon=True).start()
    config = settings["config"] and Path(settings["config"])
    context = Context(Path(settings["home"]), settings["db"], config)
    controller, said = None, ""
    while controller is None:
        try:
            controller = start_controller(context, settings["workers"])
        except InputError as error:  # The database or the cluster may only be starting too.
            if said != (said := str(error)):
                _log.warning("%s", said)
            if stopping.wait(_CHORE_SECONDS):
                return
    # A thread each: a large file or a slow webhook must hold up nothing else.
    for chore in (
        partial(external.end_overdue, context),
        Scheduler(context).fire_due,
        partial(retention.close_runs, context),
        partial(webhooks.deliver_webhooks, context),
    ):
        threading.Thread(target=_repeat, args=[chore, stopping], daemon=True).start()
    try:
        while not stopping.is_set():
            controller.step()
    finally:
        controller.close()


if __name__ == "__main__":
    main()
