"""Keeps a controller running in a process beside the API, and knows how it is doing."""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

from hpo.service.context import Context

_log = logging.getLogger(__name__)

WELL, BLOCKED = b".", b"!"
"""The controller sends one of these after each turn. The second means that it cannot work."""
_TICK_SECONDS = 0.25
_RESTART_SECONDS = 1.0
_DRAIN_SECONDS = 6.0
# Multiples of limits.wait_seconds. One turn may wait out the database twice, or compute for long.
_STUCK, _STUCK_COMPUTING = 3, 60
_COMPUTING_SHARE = 0.1


class Supervisor:
    def __init__(self, context: Context, workers: int | None) -> None:
        self._settings, self._patience = (
            context.settings | {"workers": workers},
            context.limits.wait_seconds,
        )
        self.restarts, self._stopping = 0, threading.Event()
        self._start()
        self._beat: bytes | None = WELL  # A service that is only starting is given its time.
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    @property
    def trouble(self) -> str | None:
        """Says why studies are not being driven, if they are not."""
        if self._beat is None or self._process.poll() is not None:
            return "The controller is restarting."
        if self.silence > self._patience:
            return f"The controller has not answered for {self.silence:.0f} s."
        if self._beat == BLOCKED:
            return "The controller cannot reach the database or its workers."
        return None

    def stop(self) -> None:
        self._stopping.set()
        self._watcher.join()
        self._end(_DRAIN_SECONDS)

    def _start(self) -> None:
        self._beats, theirs = os.pipe()
        self._beat, self.silence, self._computed = None, 0.0, 0.0
        # Its settings come on standard input, where no process list shows a password.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hpo.server.background", str(theirs)],
            stdin=subprocess.PIPE,
            pass_fds=[theirs],
            bufsize=0,
            start_new_session=True,
        )
        os.close(theirs)
        os.set_blocking(self._beats, False)
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(self._settings).encode() + b"\n")

    def _end(self, grace: float) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_RESTART_SECONDS)
        os.close(self._beats)

    def _watch(self) -> None:
        while not self._stopping.wait(_TICK_SECONDS):
            self.silence += _TICK_SECONDS  # Ticks are counted, so a stall of our own adds nothing.
            if sent := self._read():
                self._beat, self.silence, self._computed = sent[-1:], 0.0, self._processor_time()
            if (status := self._process.poll()) is not None:
                _log.warning("The controller ended (%s); starting another.", status)
            elif self._stuck():
                _log.warning("The controller is stuck, after %.0f s; replacing it.", self.silence)
            else:
                continue
            self._beat = None
            self._end(0)
            time.sleep(_RESTART_SECONDS / 2)
            self.restarts += 1
            self._start()

    def _read(self) -> bytes:
        with suppress(BlockingIOError):
            return os.read(self._beats, 1 << 16)
        return b""

    def _stuck(self) -> bool:
        if self.silence <= _STUCK * self._patience:
            return False
        computing = self._processor_time() - self._computed > _COMPUTING_SHARE * self.silence
        return not computing or self.silence > _STUCK_COMPUTING * self._patience

    def _processor_time(self) -> float:
        with suppress(psutil.Error):
            return sum(psutil.Process(self._process.pid).cpu_times()[:2])
        return 0.0
