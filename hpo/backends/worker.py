"""Runs a local worker process, as `python -m hpo.backends.worker SOCKET [MODULE]...`.

Each line that it reads is a job, `[id]` to stop one, or `[id, answer]`. Each line that it writes
is an event.
"""

import faulthandler
import json
import os
import queue
import socket
import sys
import threading
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from typing import Any

from hpo.backends.execution import execute
from hpo.backends.logs import BoundedLog, bound_standard_streams
from hpo.backends.machine import CLOCK
from hpo.backends.protocol import Asked, Ended, Event, Job
from trials.common.collector import loading
from trials.common.processes import end_descendants
from trials.runners.runner import Question

# Controllers and the API must get the processor when they need it, with every core training.
_NICENESS = 5


class Worker:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._stopped: int | None = None
        self._answers: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._sending = threading.Lock()

    def serve(self, preload: list[str]) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        for module in preload:
            with suppress(Exception), loading():  # A job meets the same error, and can report it.
                import_module(module)
        while True:
            self._send(self._run(self._jobs.get()))

    def _run(self, job: Job) -> Ended:
        try:
            log = BoundedLog(job.log)
        except OSError as error:
            return Ended(job=job.id, status="lost", detail=f"its log could not be opened: {error}")
        with closing(log):
            for descriptor in (1, 2):  # This also logs what native code prints.
                os.dup2(log.descriptor, descriptor)
            return execute(
                job, log, self._send, lambda: self._stopped == job.id, partial(self._ask, job.id)
            )

    def _ask(self, job: int, question: Question) -> Any:
        self._send(Asked(job=job, question=question))
        while self._stopped != job:
            answered, answer = self._answers.get()
            if answered == job:
                return answer
        return None

    def _listen(self) -> None:
        try:
            with suppress(OSError):
                for line in self._channel.makefile("rb"):
                    if line.startswith(b"{"):
                        self._jobs.put(Job.model_validate_json(line))
                        continue
                    job, *answer = json.loads(line)
                    if not answer:
                        self._stopped = job
                    self._answers.put((job, answer[0] if answer else None))
        finally:  # The controller has gone, however it went.
            end_descendants()
            os._exit(0)

    def _send(self, event: Event) -> None:
        with suppress(OSError), self._sending:  # The listener is about to notice.
            self._channel.sendall(event.model_dump_json().encode() + b"\n")


if __name__ == "__main__":
    bound_standard_streams()
    faulthandler.enable()
    os.nice(_NICENESS)
    CLOCK.keep_reading()
    Worker(socket.socket(fileno=int(sys.argv[1]))).serve(sys.argv[2:])
