"""Runs Optuna's `GPSampler` in a process of its own, since it loads torch and holds the GIL."""

import pickle
import subprocess
import sys
import weakref
from contextlib import redirect_stdout, suppress
from functools import cached_property
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import GPSampler
from optuna.trial import FrozenTrial

from hpo.samplers.sampler import trials_of
from trials.common.optuna_types import TrialTable


class RemoteGPSampler(GPSampler):
    """Chooses just what `GPSampler` does. Its random state stays here, to be saved with a study."""

    @cached_property
    def _process(self) -> subprocess.Popen[bytes]:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # Its own session keeps Ctrl-C from it. It leaves when its input closes.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__], start_new_session=True, **pipes
        )
        weakref.finalize(self, process.communicate)
        return process

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        asking, answering = self._process.stdin, self._process.stdout
        assert asking and answering
        directions = [each.name for each in study.directions]
        asking.write(pickle.dumps((self._rng, directions, trials_of(study), trial, search_space)))
        asking.flush()
        if isinstance(answer := pickle.load(answering), Exception):
            raise answer
        params, self._rng, attributes = answer
        for key, value in attributes.items():
            study._storage.set_trial_system_attr(trial._trial_id, key, value)
        return params


def _answer(sampler: GPSampler, question: Any) -> Any:
    sampler._rng, directions, trials, trial, search_space = question
    table = TrialTable("remote", directions)
    table.trials = {each.number: each for each in trials}
    try:
        params = sampler.sample_relative(Study("remote", table, sampler), trial, search_space)
    except Exception as error:
        return error
    return params, sampler._rng, table.trials[trial.number].system_attrs


def main() -> None:
    import torch

    torch.set_num_threads(1)  # The other cores are the trials'.
    sampler, answering = GPSampler(), sys.stdout.buffer
    with redirect_stdout(sys.stderr), suppress(EOFError, BrokenPipeError):
        while True:
            answering.write(pickle.dumps(_answer(sampler, pickle.load(sys.stdin.buffer))))
            answering.flush()


if __name__ == "__main__":
    main()
