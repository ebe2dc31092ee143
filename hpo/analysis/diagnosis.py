"""Recognises a broken configuration from its epoch reports, whichever trainer sent them.

Three checks read metrics that the built-in agents report:

- `value_ratio` is the largest |Q| over the largest return that the rewards seen could add up to.
- `edge_mass` is the mean share of a C51 target that lies on the two ends of the support.
- `input_dependence` is the deviation of Q across observations, relative to its size.
"""

import math
import statistics
from collections.abc import Sequence

from hpo.schemas.run import Run, Stop
from trials.common.contract import Epoch, Metrics
from trials.common.errors import shown, suggestion
from trials.common.objectives import Objectives
from trials.common.space import Dimension, Space

_DEAD_GRADIENT = 1e-12
# Healthy temporal-difference losses grow a hundredfold as values grow, so the bar is high.
_LOSS_GROWTH = 1e4
_VALUE_RATIO = 10
_EDGE_MASS = 0.5
# Single precision resolves 1e-7; a network that rationally ignores noise stays far above this.
_INPUT_DEPENDENCE = 1e-6
_BROKEN_IF_UNLIKE, _BROKEN_REGARDLESS = 5, 8


def diagnose(epochs: Sequence[Epoch], *, built_in: bool = True) -> Stop | None:
    """Returns a failure if the last of `epochs`, given those before, shows a broken trial."""
    *earlier, latest = epochs
    if not built_in:  # Another trainer's metrics may have the same names, and mean other things.
        latest = latest.model_copy(update={"metrics": {}})
    for check in (_non_finite, _diverged, _dead_gradient, _support_saturated, _collapsed):
        if ending := check(latest, earlier):
            return ending
    return None


def _non_finite(latest: Epoch, earlier: Sequence[Epoch]) -> Stop | None:
    figures = {"loss": latest.loss, "gradient norm": latest.grad_norm, "score": latest.score}
    for name, figure in figures.items():
        if figure is not None and not math.isfinite(figure):
            return Stop("non_finite", f"{name} was {figure} in epoch {latest.epoch}")
    return None


def _diverged(latest: Epoch, earlier: Sequence[Epoch]) -> Stop | None:
    ratio = latest.metrics.get("value_ratio")
    if ratio is not None and ratio > _VALUE_RATIO:
        return Stop(
            "diverged",
            f"in epoch {latest.epoch}, action values reached {ratio:.3g} times the most that "
            "the rewards could add up to",
        )
    losses = [abs(epoch.loss) for epoch in earlier if epoch.loss]
    # Where the values are known to be sound, a loss that grows is only catching up with them.
    if ratio is not None or latest.loss is None or not losses:
        return None
    usual = max(losses[0], statistics.median(losses[:3]))
    if latest.loss > max(_LOSS_GROWTH * usual, *losses):
        return Stop(
            "diverged",
            f"loss grew from {usual:.3g} in the first epochs to {latest.loss:.3g} in epoch "
            f"{latest.epoch}",
        )
    return None


def _dead_gradient(latest: Epoch, earlier: Sequence[Epoch]) -> Stop | None:
    # In its first epoch, a trainer may still be filling its replay.
    if latest.grad_norm is None or abs(latest.grad_norm) > _DEAD_GRADIENT or latest.epoch == 1:
        return None
    return Stop(
        "dead_gradient", f"gradient norm was {latest.grad_norm:g} throughout epoch {latest.epoch}"
    )


def _support_saturated(latest: Epoch, earlier: Sequence[Epoch]) -> Stop | None:
    mass = latest.metrics.get("edge_mass")
    if mass is None or mass <= _EDGE_MASS:
        return None
    return Stop(
        "support_saturated",
        f"in epoch {latest.epoch}, {mass:.0%} of the target distribution lay on the two ends of "
        "the support, so v_min and v_max do not cover the returns",
    )


def _collapsed(latest: Epoch, earlier: Sequence[Epoch]) -> Stop | None:
    dependence = latest.metrics.get("input_dependence")
    if dependence is None or dependence > _INPUT_DEPENDENCE:
        return None
    return Stop(
        "collapsed",
        f"in epoch {latest.epoch}, the network's output varied by {dependence:.1g} of its size "
        "across unlike observations: it no longer depends on its input",
    )


def unmeasured(figures: Metrics, objectives: Objectives) -> Stop | None:
    """Returns a failure if a whole trial's `figures` lack an objective or a constraint."""
    for name in objectives.names:
        if name not in figures:
            return Stop(
                "crashed",
                f"it never reported {shown(name)}, which the study's objectives or constraints "
                f"name. {suggestion(name, figures)}".rstrip(".?"),
            )
        if not math.isfinite(figures[name]):
            return Stop("non_finite", f"{name} was {figures[name]}")
    return None


def broken_trainer(trials: list[Run], space: Space, sign: int) -> list[Run]:
    """Returns a study's first trials if so many failed that the trainer must be at fault."""
    if any(run.usable and run.last_epoch > 2 for run in trials):
        return []
    dead = [run for run in trials if run.state == "failed" or run.reason == "lost"]
    # An infinitely bad score may only mark a configuration as invalid.
    dead = [run for run in dead if not (run.epochs and run.epochs[-1].score == -sign * math.inf)]

    def common(dimension: Dimension) -> bool:
        """Says whether one choice, or one half of a range, is common to them all."""
        if not all(dimension.name in run.params for run in dead):
            return False
        values = [run.params[dimension.name] for run in dead]
        return len({v if dimension.choices else dimension.share_of(v) > 0.5 for v in values}) < 2

    enough = _BROKEN_REGARDLESS if any(map(common, space.searched())) else _BROKEN_IF_UNLIKE
    return dead if len(dead) >= enough else []
