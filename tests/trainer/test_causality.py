import numpy as np
import pytest
import torch

from tests.support.markets import SMALL, bars_of, frame, rainbow, trading
from trials.market.env.config import fit_config
from trials.market.env.environments import market_shape
from trials.market.env.ledger import Market
from trials.market.evaluation.backtest import straight_through
from trials.rl.agents.rainbow.network import QNetwork


def seen_and_done(table):
    bars = bars_of(table, features=["signal"])
    market = Market.of(bars, fit_config(bars, validation_start=300))
    params = SMALL | {"kelly_floor": 0.25, "kelly_window": 50, "kelly_fraction": 0.1}
    network = QNetwork(rainbow(params), market_shape(market.config), 16, torch.device("cpu"))
    weights = torch.randn(network.layout.size, generator=torch.Generator().manual_seed(0))
    policy = network.policy(network.layout.views(weights))
    return market.features, straight_through(policy, market, trading(params), 0)


@pytest.mark.parametrize("cut", [300, 301, 555])
def test_altering_later_bars_changes_no_earlier_observation_or_action(cut):
    table = frame(700, signal=np.sin(np.arange(700)))
    altered, other = table.copy(), frame(700, seed=2, signal=9.0)
    altered.iloc[cut:, 1:] = other.iloc[cut:, 1:]
    (seen, run), (seen_altered, run_altered) = seen_and_done(table), seen_and_done(altered)

    assert torch.equal(seen[:cut], seen_altered[:cut])
    assert np.array_equal(run.action[:cut], run_altered.action[:cut])
    assert np.array_equal(run.net[: cut - 1], run_altered.net[: cut - 1])
    assert len(set(run.action[:cut])) > 3
    assert not torch.equal(seen[cut], seen_altered[cut])
