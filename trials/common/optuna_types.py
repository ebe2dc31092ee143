"""Translates dimensions and trials into Optuna's types, and holds such trials in memory."""

import copy
import math
from collections.abc import Container, Iterable
from datetime import datetime
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.storages._in_memory import _StudyInfo
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from trials.common.choices import as_json, choice_for
from trials.common.space import Dimension


class _Labels(CategoricalDistribution):
    """Holds the labels of choices, and knows the objects themselves, which a grid may name."""

    def to_internal_repr(self, param_value_in_external_repr: Any) -> float:
        label = choice_for(self.choices, as_json(param_value_in_external_repr))  # type: ignore[arg-type]
        return super().to_internal_repr(param_value_in_external_repr if label is None else label)

    def __eq__(self, other: object) -> bool:
        return CategoricalDistribution(self.choices).__eq__(other)

    __hash__ = CategoricalDistribution.__hash__


_Labels.__name__ = "CategoricalDistribution"  # Optuna's storages write a distribution by this name.


def distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.choices:
        return _Labels(dimension.choices)
    low, high = dimension.bounds
    if dimension.type == "int":
        step = int(dimension.step or 1)
        return IntDistribution(int(low), int(high), log=dimension.log, step=step)
    return FloatDistribution(low, high, log=dimension.log, step=dimension.step)


def dimension_of(name: str, given: BaseDistribution) -> Dimension:
    """Converts a distribution. The choices of a categorical one become their indices."""
    if isinstance(given, CategoricalDistribution):
        places = tuple(range(len(given.choices)))
        return Dimension(name=name, type="categorical", choices=places, default=0)
    fields, whole = dict(given._asdict()), isinstance(given, IntDistribution)
    if not math.isfinite(fields["high"] - fields["low"]):
        raise ValueError(f"{name} has the range {fields['low']} to {fields['high']}. Bound it.")
    fields |= {"step": None} if whole and fields["step"] == 1 else {}
    return Dimension(name=name, type="int" if whole else "float", default=fields["low"], **fields)


def frozen_trial(number: int, state: TrialState = TrialState.RUNNING, **fields: Any) -> FrozenTrial:
    mappings = ("params", "distributions", "user_attrs", "system_attrs", "intermediate_values")
    usual: dict[str, Any] = {name: {} for name in mappings}
    usual |= {"datetime_start": datetime.now(), "datetime_complete": None}
    return FrozenTrial(number, state, None, trial_id=number, **usual | fields)


class TrialTable(InMemoryStorage):
    """Stores one study's trials by their numbers. Unlike Optuna's own, it may hold only some."""

    def __init__(self, name: str, directions: Iterable[str]) -> None:
        super().__init__()
        self.trials: dict[int, FrozenTrial] = {}
        # `create_new_study` would write to the user's log.
        self._studies[0] = _StudyInfo(name, [StudyDirection[way.upper()] for way in directions])
        self._study_name_to_id[name] = 0

    def put(self, trial: FrozenTrial) -> None:
        self.trials[trial.number] = trial

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        found = [t for t in list(self.trials.values()) if states is None or t.state in states]
        return copy.deepcopy(found) if deepcopy else found

    def get_trial_id_from_study_id_trial_number(self, study_id: int, trial_number: int) -> int:
        return trial_number

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        return BaseStorage.get_best_trial(self, study_id)

    def set_trial_param(self, *given: Any, **named: Any) -> None:
        """Leaves that to the table's owner, who will `put` the whole trial."""

    def set_trial_state_values(self, *given: Any, **named: Any) -> bool:
        return True

    def _check_trial_id(self, trial_id: int) -> None:
        self._get_trial(trial_id)

    def _get_trial(self, trial_id: int) -> FrozenTrial:
        return self.trials[trial_id]

    def _set_trial(self, trial_id: int, trial: FrozenTrial) -> None:
        self.put(trial)
