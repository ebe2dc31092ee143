"""Presents the market's training segment as many environments in one tensor."""

from collections.abc import Iterable

import torch
from torch import Generator, Tensor

from trials.market.env import dimensions
from trials.market.env.config import RECENT_RETURNS, MarketConfig
from trials.market.env.dimensions import TradingConfig
from trials.market.env.features import mirror_signs
from trials.market.env.ledger import DUST, Market
from trials.rl.environments import Outcome, Policy, TaskShape, Transitions
from trials.rl.export.weights import Rated

EPISODE_BARS = 128
_VALUE_SCALE = 10.0
_FLAT_PENALTY = 0.005


def market_shape(config: MarketConfig, rows: int = 0) -> TaskShape:
    """Describes the market to an agent that trains on `rows` bars. They matter only to training."""
    # Bars hold little signal, so a network soon fits their noise. The lasso and the averaging of
    # its weights hold it back.
    return TaskShape(
        config.observation_size,
        len(config.actions),
        RECENT_RETURNS,
        _VALUE_SCALE,
        input_lasso=dimensions.SCALED_LASSO * dimensions.faintness(rows)
        if config.scaled
        else dimensions.LASSO,
        averaging_share=dimensions.SCALED_AVERAGING if config.scaled else dimensions.AVERAGING,
        return_spread=0.3 * _VALUE_SCALE,
    )


def _route(spans: Iterable[range], seed: int) -> tuple[Tensor, Tensor]:
    """Returns every bar that an order may be placed at, once, as episodes in a shuffled order.

    Random starts would visit some bars far more often than others, and so add noise to data that
    has little signal to spare. The second result is 0 where an episode ends, and 1 elsewhere.
    """
    whole = (torch.arange(span.start, span.stop) for span in spans if span)
    episodes = [episode for bars in whole for episode in bars.split(EPISODE_BARS)]
    order = torch.randperm(len(episodes), generator=Generator().manual_seed(seed)).tolist()
    bars = torch.cat([episodes[index] for index in order])
    continues = torch.ones(len(bars))
    continues[torch.tensor([len(episodes[index]) for index in order]).cumsum(0) - 1] = 0
    return bars.float(), continues


class MarketEnvironments:
    """Steps many trading episodes over the training bars.

    A state is (bar, exposure). Single precision holds any bar index within the limits.
    """

    relabels_in_place = True

    def __init__(
        self,
        market: Market,
        trading: TradingConfig,
        *,
        spans: Iterable[range],
        envs: int,
        seed: int,
        risk_charge: float = 0,
        bars_per_year: float | None = None,
    ) -> None:
        """Spreads `envs` environments over `spans`, the bars at which training places orders."""
        device, limit = market.features.device, trading.position_limit
        self._market = market
        self._reward_scale = limit / market.config.return_deviation
        yearly = bars_per_year or market.config.bars_per_year
        self._risk_charge = limit * risk_charge / yearly**0.5
        self._unborrowed = 1 / limit
        self._funding = market.config.funding_bps / 1e4 / yearly * self._reward_scale
        self._borrowing = market.config.borrow_bps / 1e4 / yearly * self._reward_scale
        self._cost_multiplier = trading.transaction_cost_multiplier
        self._flat_penalty = trading.hold_penalty_weight * _FLAT_PENALTY
        bars, continues = _route(spans, seed)
        self.shape = market_shape(market.config, len(bars))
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
        actions = torch.randint(
            self.shape.actions, (len(states),), generator=generator, device=states.device
        )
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
        position = held
        if self._market.config.scaled:
            size = self._market.size.index_select(0, bar)
            reward, position = reward.mul_(size), held * size
        if self._funding:
            reward.sub_((position - self._unborrowed).relu_(), alpha=self._funding)
        if self._borrowing:
            reward.add_(position.clamp(max=0), alpha=self._borrowing)
        if self._flat_penalty:
            reward.add_(held.abs() < DUST, alpha=-self._flat_penalty)
        if self._risk_charge:
            reward.addcmul_(held, held, value=-self._risk_charge)
        return torch.stack([place + 1, held], dim=1), reward


def with_kept_tilt(
    policy: Rated, config: MarketConfig, trading: TradingConfig, device: torch.device | str = "cpu"
) -> Policy:
    """Blends each action's rating with that of its opposite, in the market's mirror image.

    That takes out some of the policy's tilt, its liking for longs or for shorts. Instruments move
    together, so a slight tilt outweighs many independent bets, and one is easily learnt from luck.
    """
    if (kept := trading.kept_tilt) == 1:
        return policy
    signs = torch.tensor(mirror_signs(config)).to(device, non_blocking=True)

    def act(seen: Tensor) -> Tensor:
        mirrored = policy.ratings(seen * signs).unflatten(1, (-1, config.styles))
        opposite = mirrored.flip(1).flatten(1)
        return ((1 + kept) * policy.ratings(seen) + (1 - kept) * opposite).argmax(1)

    return act
