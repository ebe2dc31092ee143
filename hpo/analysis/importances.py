"""Estimates how much each dimension matters to a trial's rank."""

import warnings

import optuna
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances
from optuna.trial import TrialState

from hpo.analysis.ranking import search_rank
from hpo.schemas.run import Run, Scoring
from trials.common.optuna_types import TrialTable, distribution, frozen_trial
from trials.common.space import Space

LEAST_TRIALS = 4


def importances(trials: list[Run], space: Space, scoring: Scoring) -> dict[str, float]:
    """Returns each dimension's importance by PED-ANOVA, which keeps conditional dimensions.

    The shares sum to 1, and the largest comes first. With too few trials there are none. It runs on
    the sampler's ranks, so that pruned and failed trials count too.
    """
    ended = [trial for trial in trials if trial.ended and not trial.interrupted]
    ended.sort(key=lambda trial: search_rank(trial, scoring))
    described = {each.name: distribution(each) for each in space.searched()}
    # Where all trials tie, as when all failed, their order is that of their numbers.
    differ = len({search_rank(trial, scoring) for trial in ended}) > 1
    if len(ended) < LEAST_TRIALS or not (described and differ and any(t.usable for t in ended)):
        return {}
    table = TrialTable("ranks", ["maximize"])
    for rank, trial in enumerate(ended):
        params = {name: value for name, value in trial.params.items() if name in described}
        fields = {"params": params, "distributions": {name: described[name] for name in params}}
        table.put(frozen_trial(rank, TrialState.COMPLETE, values=[rank], **fields))
    # A small study's best tenth would be one trial, which says nothing about a spread.
    evaluator = PedAnovaImportanceEvaluator(target_quantile=min(0.5, max(0.1, 5 / len(ended))))
    with warnings.catch_warnings(action="ignore"):
        found = get_param_importances(optuna.Study("ranks", table), evaluator=evaluator)
    return {name: float(share) for name, share in found.items()}
