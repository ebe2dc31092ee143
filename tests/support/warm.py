"""Spares the tests most start-ups, which would otherwise take half of the suite's time.

A command is still a process of its own, but it is forked from one that has loaded the libraries.
Workers are the product's own, and stay warm from one test's study to the next.
"""

import atexit
import gc
import itertools
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from hpo.backends.local import LocalBackend

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "tests.support.warm",
        "alembic.command",
        "hpo.api.server",
        "hpo.cli.app",
        "hpo.cli.views",
        "hpo.client",
        "hpo.report.page",
        "hpo.service.datasets",
        "hpo.service.local",
        "hpo.service.running",
        "trials.tasks.market.pinning",
        "trials.tasks.market.policy",
        "trials.training",
    ]
)


class Forked:
    """Runs `hpo` with its two outputs in these files, and answers as a `Popen` does."""

    def __init__(self, arguments, folder, environment, outputs):
        words = list(map(str, arguments))
        self._process = _FORKS.Process(target=_command, args=(words, folder, environment, outputs))
        self._process.start()
        self.pid, self.terminate, self.kill = (
            self._process.pid,
            self._process.terminate,
            self._process.kill,
        )

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        return self.poll()


def run_command(arguments, folder, environment):
    """Runs `hpo`, and returns its status and both of its outputs."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("stdout", "stderr")]
        process = Forked(arguments, folder, environment, outputs)
        status = process.wait(300)
        process.kill()
        return status, *(path.read_text() for path in outputs)


def _command(arguments, folder, environment, outputs):
    gc.freeze()  # Or the first collection would copy every page that it shares.
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv = ["hpo", *arguments]
    from hpo.cli.app import main

    main()


class WarmBackend(LocalBackend):
    """Outlives its controller, and serves the next one that has the same environment."""

    job_ids = itertools.count()
    """A worker remembers the last job that it was told to stop, so no id may come twice."""

    @classmethod
    def open(cls, workers):
        variables = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
        setting = (workers, *sorted(variables.items()))
        opened = _IDLE.pop(setting, None) or cls(workers)
        opened.setting = setting
        return opened

    def close(self):
        for job in list(self._placement.slots):
            self.stop(job)
        while self._placement.slots or self._unsent:
            self.poll(0.05)
        _IDLE[self.setting] = self
        if len(_IDLE) > 3:
            LocalBackend.close(_IDLE.pop(next(iter(_IDLE))))


_IDLE = {}
atexit.register(lambda: [LocalBackend.close(each) for each in _IDLE.values()])
