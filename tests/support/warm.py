"""Keeps the product's own workers warm from one study in this process to the next."""

import os
from contextlib import contextmanager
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
