"""Fits a study's defaults to its data, where positions are sized by volatility.

Many bars can show a faint edge, which the restraints that suit few bars would hide. So the
restraints loosen as the error of an estimate falls: with the square root of the bars.
"""

from typing import Any

from trials.agents.registry import AgentType, Preset
from trials.contract import Training

PRESET = "basket"
LASSO, SCALED_LASSO = 0.25, 0.4
RISK_CHARGE, SCALED_RISK_CHARGE = 1.8, 1.1
AVERAGING, SCALED_AVERAGING = 0.1, 0.3
VOLATILITY_TARGET, NO_TRADE_BAND = 0.15, 0.25

_USUAL_ROWS, _FAINTEST = 12_000, 0.15
_PRESET_ROWS, _LEAST_SHARE, _MOST_SHARE = 300_000, 0.25, 2

# A Sharpe ratio cannot see size, and sizing by volatility has settled it.
SETTLED: dict[str, dict[str, Any]] = {
    "hold_penalty_weight": {"low": 0.0, "high": 0.0, "default": 0.0},
    "max_position_absolute": {"high": 4},
    "kelly_fraction": {"low": 0.5, "high": 0.5},
    "kelly_floor": {"low": 1.0},
    "kelly_window": {"low": 250, "high": 250},
    "kelly_min_trades": {"low": 20, "high": 20},
}


def faintness(rows: int) -> float:
    """Returns the share of the usual restraints that suits this many training bars."""
    return min(1.0, max(_FAINTEST, (_USUAL_ROWS / max(rows, 1)) ** 0.5))


def scaled_preset(agent: AgentType, rows: int) -> Preset:
    preset = agent.presets.get(PRESET) or agent.presets.get("market") or Preset()
    share = min(_MOST_SHARE, max(_LEAST_SHARE, rows / _PRESET_ROWS))
    steps = int(round(preset.training.steps * share, -3)) or preset.training.steps
    training = Training(**preset.training.model_dump() | {"steps": steps})
    return Preset(training, {**preset.changes, **SETTLED})
