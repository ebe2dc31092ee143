"""Keeps the product's own workers warm from one test's study to the next."""

import atexit
import itertools
import os

from hpo.backends.local import LocalBackend


class WarmBackend(LocalBackend):
    """Outlives its controller, and serves the next one that has the same environment."""

    job_ids = itertools.count()
    """A worker remembers the last job that it was told to stop, so no id may come twice."""

    @classmethod
    def open(cls, workers, torch):
        variables = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
        setting = (workers, torch, *sorted(variables.items()))
        opened = _IDLE.pop(setting, None) or cls(workers)
        opened.setting = setting
        return opened

    def close(self):
        for job in list(self._placement.slots):
            self.stop(job)
        while self._placement.slots or self._unsent:
            self.poll(0.05)
        _IDLE[self.setting] = self
        if len(_IDLE) > 5:
            LocalBackend.close(_IDLE.pop(next(iter(_IDLE))))


_IDLE = {}
atexit.register(lambda: [LocalBackend.close(each) for each in _IDLE.values()])
