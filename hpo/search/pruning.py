"""Decides whether a healthy trial is worth another epoch."""

import math
from dataclasses import dataclass

from optuna.pruners import PercentilePruner

from hpo.config.plan import Plan
from hpo.schemas.run import Ending, Trial
from hpo.search.mirror import optuna_study, optuna_trial
from hpo.search.ranking import Standing, Standings, compared, standing, where_it_stood
from hpo.search.trust import kept_share

# Each rung has its place, as a share of a trial's epochs, and the share of trials that go on.
# The first is mild, since early scores are noisy.
_AUTO_RUNGS = ((0.2, 0.6), (0.3, 0.45), (0.6, 0.5))
_LEAST_PEERS = 3
_MOST_PEERS = 200


@dataclass(frozen=True)
class Rung:
    epoch: int
    kept: float
    """It is the share of the trials reaching this rung that go on."""


def rungs(pruner: str, epochs: int) -> list[Rung]:
    """Returns the epochs at which the pruner compares trials, with the share that each keeps.

    `auto` never judges a first epoch: slow starters look worst there, and faults show later.
    """
    if pruner == "median":
        found = [Rung(epoch, 1 / 2) for epoch in range(1, epochs)]
    elif pruner == "asha":
        first = max(1, round(epochs / 9))
        found = [Rung(first, 1 / 3), Rung(3 * first, 1 / 3)]
    elif pruner == "auto":
        found = []
        for share, kept in _AUTO_RUNGS:
            earliest = found[-1].epoch + 1 if found else 2
            found.append(Rung(max(earliest, round(share * epochs)), kept))
    else:
        found = []
    return [rung for rung in found if rung.epoch < epochs]


def decide_pruning(
    trial: Trial, since: int, others: list[Trial], plan: Plan, standings: Standings
) -> Ending | None:
    """Returns the ending of a trial that should be pruned, or None if it should go on.

    `since` is the trial's furthest epoch before this report, as a trainer may skip past a rung.
    """
    spec, epoch = plan.spec, trial.last_epoch
    if spec.search.pruner == "none" or epoch >= spec.training.epochs:
        return None
    if stays_inactive(trial, plan):
        return inactivity(trial, plan)
    passed = [
        r for r in rungs(spec.search.pruner, spec.training.epochs) if since < r.epoch <= epoch
    ]
    own = standing(trial, epoch, plan)
    if not passed or own is None:
        return None
    begun = [t for t in others if t is not trial and t.epochs and t.epochs[0].epoch <= epoch]
    peers = list(standings.own(epoch, begun).values())[-_MOST_PEERS:]
    if len(peers) < _LEAST_PEERS:
        return None
    own, *peers = compared(dict(enumerate([own, *peers])), plan).values()
    rung = passed[-1]
    if spec.search.pruner == "auto":
        rung = _as_trusted(rung, others, plan.training.epochs, standings)
    if not _falls_short(own, peers, rung):
        return None
    if not own[0]:
        return inactivity(trial, plan)
    return Ending(
        "outperformed",
        f"at epoch {epoch} it {where_it_stood(own, plan)}, behind "
        f"{sum(peer > own for peer in peers)} of the {len(peers)} other trials that got this far; "
        f"the best {rung.kept:.0%} go on",
    )


def _as_trusted(rung: Rung, trials: list[Trial], epochs: int, standings: Standings) -> Rung:
    """Lets more trials go on from a rung whose scores have foretold little, and fewer if much."""
    ends = [*(each.epoch for each in rungs("auto", epochs) if each.epoch >= rung.epoch), epochs]
    early, *later = (standings.at(epoch, trials) for epoch in ends)
    return Rung(rung.epoch, kept_share(rung.kept, early, later))


def _falls_short(own: Standing, peers: list[Standing], rung: Rung) -> bool:
    places = {each: float(place) for place, each in enumerate(sorted({own, *peers}))}
    study = optuna_study(
        [optuna_trial(n, value=0, steps={0: places[peer]}) for n, peer in enumerate(peers)]
    )
    # The bar is the last peer that would go on, with the trial itself counted among them.
    going_on = math.ceil(rung.kept * (len(peers) + 1) - 1e-9)
    share = min(1, (going_on - 1) / (len(peers) - 1) + 1e-9)
    pruner = PercentilePruner(100 * share, n_startup_trials=0)
    return pruner.prune(study, optuna_trial(len(peers), steps={0: places[own]}))


def stays_inactive(trial: Trial, plan: Plan) -> bool:
    return not trial.active and trial.last_epoch >= max(2, plan.training.epochs / 2)


def inactivity(trial: Trial, plan: Plan) -> Ending:
    counted = trial.epochs if plan.spec.score == "best" else trial.epochs[-1:]
    return Ending("inactive", f"by epoch {trial.last_epoch} {plan.task.inactivity(counted)}")
