"""Estimates how much each dimension matters to a trial's rank."""

import warnings

from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from hpo.config.distributions import distribution
from hpo.config.plan import Plan
from hpo.schemas.run import Trial
from hpo.search.mirror import optuna_study, optuna_trial
from hpo.search.ranking import sampler_rank

LEAST_TRIALS = 4


def importances(trials: list[Trial], plan: Plan) -> dict[str, float]:
    """Returns each dimension's importance by PED-ANOVA, which keeps conditional dimensions.

    The shares sum to 1, and the largest comes first. With too few trials there are none. It runs on
    the sampler's ranks, so that pruned and failed trials count too.
    """
    ended = [trial for trial in trials if trial.state != "running" and not trial.interrupted]
    ended.sort(key=lambda trial: sampler_rank(trial, plan))
    described = {each.name: distribution(each) for each in plan.space.searched()}
    # Where all trials tie, as when all failed, their order is that of their numbers.
    told_apart = len({sampler_rank(trial, plan) for trial in ended}) > 1
    told_apart &= any(trial.usable for trial in ended)
    if len(ended) < LEAST_TRIALS or not described or not told_apart:
        return {}
    listed = []
    for rank, trial in enumerate(ended):
        params = {name: value for name, value in trial.params.items() if name in described}
        distributions = {name: described[name] for name in params}
        listed.append(optuna_trial(rank, value=rank, params=params, distributions=distributions))
    # A small study's best tenth would be one trial, which says nothing about a spread.
    evaluator = PedAnovaImportanceEvaluator(target_quantile=min(0.5, max(0.1, 5 / len(ended))))
    with warnings.catch_warnings(action="ignore"):
        found = get_param_importances(optuna_study(listed), evaluator=evaluator)
    return {name: float(share) for name, share in found.items()}
