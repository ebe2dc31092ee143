"""Shows a list of trials to Optuna's samplers and pruners, with no database and no copying."""

from collections.abc import Container, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from trials.common.contract import Params


class _Listed(InMemoryStorage):
    def __init__(self, trials: Sequence[FrozenTrial]) -> None:
        super().__init__()
        self._listed = trials

    # The study is never created, since Optuna would log that each time.
    def get_study_id_from_name(self, study_name: str) -> int:
        return 0

    def get_study_directions(self, study_id: int) -> list[StudyDirection]:
        return [StudyDirection.MAXIMIZE]

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._listed if states is None or trial.state in states]

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        """Discards the notes that samplers leave for other processes, since there are none."""


def optuna_study(trials: Sequence[FrozenTrial]) -> optuna.Study:
    """Returns an Optuna study that maximises, and whose trials are `trials`."""
    return optuna.Study("mirror", _Listed(trials), sampler=optuna.samplers.RandomSampler())


def optuna_trial(
    number: int,
    *,
    value: float | None = None,
    params: Params | None = None,
    distributions: dict[str, BaseDistribution] | None = None,
    steps: dict[int, float] | None = None,
) -> FrozenTrial:
    """Builds an Optuna trial, which is complete if it has a value and running if not.

    `steps` are its intermediate values.
    """
    return FrozenTrial(
        number=number,
        trial_id=number,
        state=TrialState.RUNNING if value is None else TrialState.COMPLETE,
        value=value,
        params=params or {},
        distributions=distributions or {},
        intermediate_values=steps or {},
        datetime_start=None,
        datetime_complete=None,
        user_attrs={},
        system_attrs={},
    )
