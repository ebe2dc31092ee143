"""Presents the market's training segment as many environments in one tensor."""

import torch
from torch import Generator, Tensor

from trials.environments import Outcome, TaskShape, Transitions
from trials.tasks.market.dimensions import TradingConfig
from trials.tasks.market.features import RECENT_RETURNS
from trials.tasks.market.ledger import DUST, Market
from trials.tasks.market.orders import ACTIONS
from trials.tasks.market.terms import LOOKBACK

EPISODE_BARS = 128
_VALUE_SCALE = 10.0
_FLAT_PENALTY = 0.005


def market_shape(observation_size: int) -> TaskShape:
    # Bars hold little signal, so a network soon fits their noise. The lasso and the averaging of
    # its weights hold it back.
    return TaskShape(
        observation_size,
        ACTIONS,
        RECENT_RETURNS,
        _VALUE_SCALE,
        input_lasso=0.25,
        averaging_share=0.1,
        return_spread=0.3 * _VALUE_SCALE,
    )


def _route(end: int, seed: int) -> tuple[Tensor, Tensor]:
    """Returns every bar that an order may be placed at, once, as episodes in a shuffled order.

    Random starts would visit some bars far more often than others, and so add noise to data that
    has little signal to spare. The second result is 0 where an episode ends, and 1 elsewhere.
    """
    episodes = torch.arange(LOOKBACK, end - 1).split(EPISODE_BARS)
    order = torch.randperm(len(episodes), generator=Generator().manual_seed(seed)).tolist()
    bars = torch.cat([episodes[index] for index in order])
    continues = ((bars - LOOKBACK + 1) % EPISODE_BARS != 0) & (bars != end - 2)
    return bars.float(), continues.float()


class MarketEnvironments:
    """Steps many trading episodes over the training bars.

    A state is (bar, exposure). Single precision holds any bar index within the limits.
    """

    relabels_in_place = True

    def __init__(
        self,
        market: Market,
        config: TradingConfig,
        *,
        end: int,
        envs: int,
        seed: int,
        risk_charge: float = 0,
        bars_per_year: float | None = None,
    ) -> None:
        """Spreads `envs` environments over the bars before `end`, where validation starts."""
        device, limit = market.features.device, config.position_limit
        self._market = market
        self.shape = market_shape(market.features.shape[1])
        self._reward_scale = limit / market.terms.return_deviation
        self._risk_charge = (
            limit * risk_charge / (bars_per_year or market.terms.bars_per_year) ** 0.5
        )
        self._cost_multiplier = config.transaction_cost_multiplier
        self._flat_penalty = config.hold_penalty_weight * _FLAT_PENALTY
        bars, continues = _route(end, seed)
        self._route, self._continues = bars.to(device), continues.to(device)
        self._cursor = torch.arange(envs, device=device) * len(bars) // envs
        self._never = torch.zeros(envs, device=device)
        self.state = torch.stack([self._route[self._cursor], self._never], dim=1)

    def begin_epoch(self, seed: int) -> None:
        pass

    def advance(self, actions: Tensor, *, last: bool) -> None:
        pass

    def observe(self, states: Tensor) -> Tensor:
        bar, exposure = states.unbind(1)
        return self._market.observe(bar.long(), exposure)

    def step(self, actions: Tensor) -> Outcome:
        next_state, reward = self._follow(self.state, actions)
        continues = self._continues.index_select(0, self._cursor)
        self._cursor.add_(1).remainder_(len(self._route))
        bar = self._route.index_select(0, self._cursor)
        torch.stack([bar, next_state.select(1, 1) * continues], dim=1, out=self.state)
        return Outcome(next_state, reward, self._never, continues)

    def relabel(self, recorded: Transitions, generator: Generator) -> Transitions:
        """Returns the same states with random actions and their outcomes.

        The agent moves no price, so the outcome of any other action is known.
        """
        states = recorded.state
        actions = torch.randint(ACTIONS, (len(states),), generator=generator, device=states.device)
        next_state, reward = self._follow(states, actions)
        never = recorded.outcome.terminated
        return Transitions(states, actions, Outcome(next_state, reward, never, never))

    def tensors(self) -> dict[str, Tensor]:
        return {"state": self.state, "cursor": self._cursor}

    def _follow(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        place, exposure = states.unbind(1)
        bar = place.long()
        trade = self._market.trade(bar=bar, exposure=exposure, action=actions)
        gross = self._market.gross_return(bar=bar, exposure=exposure, trade=trade)
        held = exposure + trade.size
        reward = gross.sub_(trade.cost, alpha=self._cost_multiplier).mul_(self._reward_scale)
        reward.add_(held.abs() < DUST, alpha=-self._flat_penalty)
        if self._risk_charge:
            reward.addcmul_(held, held, value=-self._risk_charge)
        return torch.stack([place + 1, held], dim=1), reward
