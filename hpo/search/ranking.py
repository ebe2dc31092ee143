"""Defines the orders in which trials are ranked.

In each, an active policy beats an idle one, and one within the constraints beats one outside them.
"""

import math
import random
from collections.abc import Callable, Sequence
from typing import TypeAlias

from hpo.config.plan import Plan
from hpo.schemas.run import State, Trial, counted_epoch, metrics_at
from hpo.search.fronts import dominated_counts, scalarised
from trials.common.objectives import mean

_AVERAGED_SHARE = 0.4

Standing: TypeAlias = tuple[float, ...]
"""It says how admissible a trial was, and then how good. Higher is better."""
SamplerRank: TypeAlias = tuple[float, ...]


def result_rank(trial: Trial, plan: Plan) -> tuple[bool, float, float]:
    """Returns the sort key that picks the best of the usable trials. Higher is better."""
    assert trial.score is not None
    # A trial that was stopped may never have measured what the constraints bound.
    soundness = (trial.state == "complete") - trial.violation / (1 + trial.violation) / 2
    return trial.active, soundness, plan.sign * trial.score


def standing(trial: Trial, epoch: int, plan: Plan) -> Standing | None:
    """Returns how admissible a trial was after `epoch`, and its merit on each objective then.

    It returns None if the trial had no score yet. Where the last epochs count, the latest few
    scores are averaged, since one alone is noisy. At the end, a score that was told stands.
    """
    epochs = [each for each in trial.epochs if each.epoch <= epoch]
    counted = counted_epoch(epochs, plan.spec.score, plan.sign)
    if counted is None:
        return None
    score = counted.score
    if epoch >= plan.training.epochs and trial.score is not None and _is_settled(trial, plan):
        score = trial.score
    elif plan.spec.score in ("last", "tail"):
        latest = epochs[-math.ceil(_AVERAGED_SHARE * len(epochs)) :]
        score = mean([each.score for each in latest])
    if not (objectives := plan.objectives).several and not objectives.constraints:
        return counted.admissible, plan.sign * score
    figures = objectives.figures(score, metrics_at(epochs, counted.epoch))
    return counted.active / (1 + objectives.violation(figures)), *objectives.merits(figures)


def _is_settled(trial: Trial, plan: Plan) -> bool:
    """Says whether a trial has a final score that needs no steadying by its earlier epochs."""
    return trial.told or (plan.spec.score == "tail" and trial.state == "complete")


def compared(stood: dict[int, Standing], plan: Plan) -> dict[int, Standing]:
    """With several objectives, a trial is the better the fewer others beat it on all of them."""
    if not plan.objectives.several:
        return stood
    counts = dominated_counts(list(stood.values()))
    return {n: (stood[n][0], -count) for n, count in zip(stood, counts, strict=True)}


def where_it_stood(stood: Standing, plan: Plan) -> str:
    """Words one of the standings that `compared` gives, to follow "it"."""
    if 0 < stood[0] < 1:
        return "was outside the constraints"
    if plan.objectives.several:
        return f"was beaten on every objective by {-stood[1]:.0f}"
    return f"stood at {plan.sign * stood[1]:.4g}"


class Standings:
    """Remembers how trials stood at the rungs, which is asked again after every report."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._known: dict[int, dict[tuple[int, int, State], Standing]] = {}

    def at(self, epoch: int, trials: list[Trial]) -> dict[int, Standing]:
        """Maps each usable trial that reached `epoch` to its standing then, or soon after."""
        return compared(self.own(epoch, trials), self._plan)

    def own(self, epoch: int, trials: list[Trial]) -> dict[int, Standing]:
        """Does the same, before several objectives are made into one order."""
        known, found = self._known.get(epoch, {}), {}
        for trial in trials:
            if (epochs := trial.epochs) and epochs[-1].epoch >= epoch and self._counts(trial):
                stood = known.get(key := (trial.number, trial.revision, trial.state))
                if stood := stood or standing(trial, max(epoch, epochs[0].epoch), self._plan):
                    found[key] = stood
        self._known[epoch] = found
        return {key[0]: stood for key, stood in found.items()}

    def _counts(self, trial: Trial) -> bool:
        return trial.usable and self._plan.comparable(trial)


def sampler_rank(trial: Trial, plan: Plan) -> SamplerRank:
    """Returns the sort key for the sampler and for choosing finalists. Higher is better.

    A failed trial ranks below every healthy one, however late it failed.
    """
    if trial.score is None or not trial.usable:
        return trial.state != "failed", False, 0, 0
    own = _is_settled(trial, plan) or plan.kind.tells_score
    stood = None if own else standing(trial, trial.last_epoch, plan)
    progress = math.inf if trial.state == "complete" else trial.last_epoch
    rank = True, trial.admissible, progress, stood[1] if stood else plan.sign * trial.score
    if plan.spec.score == "best" and stood:
        # Where many trials touch a task's ceiling, those that stay there longest are the surest.
        return *rank, sum(plan.sign * each.score / len(trial.epochs) for each in trial.epochs)
    return rank


def sampler_ranks(
    trials: Sequence[Trial], plan: Plan, rng: random.Random, rank: Callable[[Trial], SamplerRank]
) -> list[SamplerRank]:
    """Returns the trials' keys. With several objectives, each call weighs them anew (ParEGO).

    `rank` gives a trial's `sampler_rank`.
    """
    keys = list(map(rank, trials))
    usable = [at for at, trial in enumerate(trials) if trial.usable]
    if plan.objectives.several and usable:
        points = [plan.objectives.merits(trials[at].figures(plan.objectives)) for at in usable]
        furthest = max(keys[at][:3] for at in usable)
        leading = [keys[at][:3] == furthest for at in usable]
        for at, merit in zip(usable, scalarised(points, leading, rng), strict=True):
            keys[at] = (*keys[at][:3], merit)
    return keys
