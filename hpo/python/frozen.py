"""Gives a trial the form that code which was written for Optuna expects."""

import math

from optuna.trial import FrozenTrial, TrialState

from hpo.domain.documents import StudyDocument, TrialDocument
from hpo.results.sentences import objectives_of

_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def frozen_trial(trial: TrialDocument, study: StudyDocument) -> FrozenTrial:
    others = [trial.metrics.get(name, math.nan) for name in objectives_of(study)][1:]
    return FrozenTrial(
        number=trial.number,
        state=_STATES[trial.state],
        value=None,
        values=None if trial.score is None else [trial.score, *others],
        datetime_start=None,
        datetime_complete=None,
        params=trial.params,
        distributions={},
        user_attrs=trial.user_attrs,
        system_attrs={},
        intermediate_values={e.epoch: e.score for e in trial.epochs if e.score is not None},
        trial_id=trial.number,
    )
