"""Declares the dimensions that a market adds to an agent's space, and their defaults."""

from typing import Any

from pydantic import BaseModel

from trials.common.contract import Training
from trials.common.space import BELOW_ONE, COUNT, NOT_NEGATIVE, POSITIVE, SEVERAL, SHARE, ranged
from trials.rl.agents.registry import AgentType, Preset

PRESET = "basket"
LASSO, SCALED_LASSO = 0.25, 0.4
RISK_CHARGE, SCALED_RISK_CHARGE = 1.8, 1.1
AVERAGING, SCALED_AVERAGING = 0.1, 0.3
VOLATILITY_TARGET, NO_TRADE_BAND = 0.15, 0.25

_USUAL_ROWS, _FAINTEST = 12_000, 0.15
_PRESET_ROWS, _LEAST_SHARE, _MOST_SHARE = 300_000, 0.25, 2

TRAITS = {"market": "a market"}
TILT_TRAITS = {"long-short basket": "a market that is sized by volatility and may go short"}
_MARKET = tuple(TRAITS)
_SIZED = {"kelly_floor": BELOW_ONE}

# fmt: off
DIMENSIONS = (
    ranged("hold_penalty_weight", (1.0, 2.0), 1.0, NOT_NEGATIVE,
           "Training reward lost for each bar spent flat, in units of 0.005", tasks=_MARKET),
    ranged("max_position_absolute", (4, 8), 4, COUNT,
           "Position limit, in quarters of equity", tasks=_MARKET),
    ranged("transaction_cost_multiplier", (0.5, 2.0), 1.0, NOT_NEGATIVE,
           "Scales costs in the training reward, never in a score", tasks=_MARKET),
    ranged("kelly_fraction", (0.1, 1.0), 0.5, POSITIVE,
           "Share of the Kelly size that is taken", log=True, tasks=_MARKET, binds_when=_SIZED),
    ranged("kelly_floor", (0.25, 1.0), 1.0, SHARE,
           "Least share of the limit that sizing keeps; 1 turns sizing off", tasks=_MARKET),
    ranged("kelly_window", (100, 1000), 250, SEVERAL, "Bars behind the Kelly estimate",
           log=True, tasks=_MARKET, binds_when=_SIZED),
    ranged("kelly_min_trades", (10, 50), 20, NOT_NEGATIVE,
           "Trades in the window before the estimate counts", tasks=_MARKET, binds_when=_SIZED),
)
KEPT_TILT = ranged("kept_tilt", (0.0, 1.0), 0.0, SHARE,
                   "Share that the policy keeps of its learnt liking for longs or for shorts",
                   tasks=tuple(TILT_TRAITS), usual_effect=3)
# fmt: on


class TradingConfig(BaseModel, frozen=True):
    hold_penalty_weight: float
    max_position_absolute: float
    transaction_cost_multiplier: float
    kelly_fraction: float
    kelly_floor: float
    kelly_window: int
    kelly_min_trades: int
    kept_tilt: float = 1.0

    @property
    def position_limit(self) -> float:
        """Returns the largest position, as a multiple of equity."""
        return self.max_position_absolute / 4

    @property
    def sizing_bars(self) -> int:
        """Counts the further bars of history that give Kelly sizing its record."""
        return self.kelly_window if self.kelly_floor < 1 else 0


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
    """Loosens the restraints as an estimate's error falls, since they would hide a faint edge."""
    preset = agent.presets.get(PRESET) or agent.presets.get("market") or Preset()
    share = min(_MOST_SHARE, max(_LEAST_SHARE, rows / _PRESET_ROWS))
    steps = int(round(preset.training.steps * share, -3)) or preset.training.steps
    training = Training(**preset.training.model_dump() | {"steps": steps})
    return Preset(training, {**preset.changes, **SETTLED})
