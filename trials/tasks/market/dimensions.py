"""Declares the dimensions that a market adds to every agent's space."""

from pydantic import BaseModel

from trials.spaces.declaring import BELOW_ONE, COUNT, NOT_NEGATIVE, POSITIVE, SEVERAL, SHARE, ranged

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
