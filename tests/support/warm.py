"""Saves the start-ups of the product's own processes, each of which would load torch again."""

import io
import json
import os
import runpy
import warnings
from contextlib import contextmanager, redirect_stdout
from unittest.mock import patch

from hpo.backends.local import LocalBackend

_OWN = ("PYTEST_CURRENT_TEST", "HPO_HOME", "HPO_CONFIG", "HPO_DB")
_MOST_IDLE = 4
_idle = {}


class _WarmBackend(LocalBackend):
    """Outlives its controller, and serves the next one that has the same settings."""

    def close(self):
        for job in list(self._placement.slots):
            self.stop(job)
        while self._placement.slots or self._unsent:
            self.poll(0.05)
        _idle[self.settings] = self
        if len(_idle) > _MOST_IDLE:
            LocalBackend.close(_idle.pop(next(iter(_idle))))


def _open(workers, memory, gpus, trials_per_gpu, function, sharing):
    if function or memory or gpus or trials_per_gpu:
        return LocalBackend(workers, memory, gpus, trials_per_gpu, function, sharing)
    settings = workers, *sorted(pair for pair in os.environ.items() if pair[0] not in _OWN)
    opened = _idle.pop(settings, None) or _WarmBackend(workers)
    opened.settings = settings
    return opened


@contextmanager
def workers():
    with patch("hpo.service.running.LocalBackend", _open):
        yield
    while _idle:
        LocalBackend.close(_idle.popitem()[1])


@contextmanager
def orders():
    """Runs the program that gives a champion's orders in this process."""

    def run(module, pairs):
        with (
            patch("sys.stdin", io.StringIO(json.dumps(pairs))),
            redirect_stdout(io.StringIO()) as printed,
            warnings.catch_warnings(action="ignore"),  # It may have been imported before.
        ):
            runpy.run_module(module, run_name="__main__")
        return [json.loads(line) for line in printed.getvalue().splitlines()]

    with patch("hpo.sweeps.orders._run", run):
        yield
