"""Shows a function its study as `trial.study`, by asking the controller."""

from collections.abc import Container
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import FrozenTrial, TrialState

from trials.common.choices import as_json, packed
from trials.common.optuna_types import TrialTable, frozen_trial
from trials.rl.work import Assignment
from trials.runners.runner import Enqueued, Link, Note, Question

_PLAIN = ("number", "values", "params", "user_attrs", "system_attrs")
_TIMES = ("datetime_start", "datetime_complete")


# Neither is an `Exception`, so that the function's own `except Exception` lets them pass.
class Halt(BaseException):
    """Unwinds a function whose run has been ended or paused."""


class Misuse(BaseException):
    """Says how a function breaks its contract, and the fix."""


def ask(link: Link, **question: Any) -> Any:
    answer = link.ask(Question(**question))
    if link.stopping():
        raise Halt
    return answer


def trial_as_json(trial: FrozenTrial) -> dict[str, Any]:
    return {
        **{name: getattr(trial, name) for name in _PLAIN},
        **{name: time.isoformat() for name in _TIMES if (time := getattr(trial, name))},
        "state": trial.state.name,
        "distributions": {k: distribution_to_json(v) for k, v in trial.distributions.items()},
        "intermediate_values": list(trial.intermediate_values.items()),
    }


def _trial_from_json(sent: dict[str, Any]) -> FrozenTrial:
    times = {name: datetime.fromisoformat(sent[name]) for name in _TIMES if name in sent}
    fields: dict[str, Any] = {name: sent[name] for name in _PLAIN} | times
    return frozen_trial(
        **fields,
        state=TrialState[sent["state"]],
        distributions={k: json_to_distribution(v) for k, v in sent["distributions"].items()},
        intermediate_values=dict(sent["intermediate_values"]),
    )


class _RemoteTrials(TrialTable):
    def __init__(self, work: Assignment, link: Link) -> None:
        super().__init__(work.study, work.objectives.directions.values())
        self._link = link
        self.put(frozen_trial(work.number, user_attrs=dict(work.user_attrs)))

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        every = map(_trial_from_json, ask(self._link, about="trials"))
        return [trial for trial in every if states is None or trial.state in states]

    def get_study_user_attrs(self, study_id: int) -> dict[str, Any]:
        return ask(self._link, about="study_attributes")

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        self._link.note(Note(study_attributes={str(key): as_json(value)}))

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        if not template_trial or template_trial.state != TrialState.WAITING:
            raise Misuse("The function adds a trial to trial.study. Use enqueue_trial for that.")
        fixed = template_trial.system_attrs["fixed_params"]
        params = {name: packed(as_json(value)) for name, value in fixed.items()}
        attributes = {str(key): as_json(value) for key, value in template_trial.user_attrs.items()}
        self._link.note(Note(enqueued=Enqueued(params=params, attributes=attributes)))
        return -1


class RemoteStudy(optuna.Study):
    def __init__(self, work: Assignment, link: Link) -> None:
        super().__init__(work.study, _RemoteTrials(work, link), optuna.samplers.RandomSampler())
        self._link = link

    def stop(self) -> None:
        self._link.note(Note(ends_search=True))
