"""The accounting, against a ledger worked out on paper."""

import numpy as np
import pytest
import torch

from tests.support.markets import bars_of, frame, ohlc, trading
from trials.market.env.config import MarketConfig, fit_config, infer_tick_size
from trials.market.env.environments import MarketEnvironments
from trials.market.env.ledger import Market
from trials.market.env.tables import build_tables, load_tables
from trials.market.evaluation.backtest import joined_books, straight_through, stretches, walk

SHORT, HALF_SHORT, FLAT, HALF_LONG, LONG = range(5)
MARKET, LIMIT, IOC = range(3)
PATIENT, NORMAL, AGGRESSIVE = range(3)
# The prices before the order stand still, so sigma is its floor: 1% of 2.0. A fee of 10 bp, and
# half a spread of 20 bp, make 20 bp for an order that takes liquidity.
TERMS = MarketConfig(
    fee_bps=10,
    spread_bps=20,
    tick_size=0.01,
    bars_per_year=252,
    bar_seconds=86_400,
    return_deviation=2.0,
)
STILL = [(100, 100, 100, 100)] * 3


def action(target, order_type, urgency):
    return 9 * target + 3 * order_type + urgency


def scripted(market, params, first, actions):
    script, bars = iter(actions), first + torch.arange(len(actions))[:, None]
    return joined_books(
        market, params, bars, *walk(lambda _: torch.tensor([next(script)]), market, bars)
    )


def books(rows, actions, config=TERMS, **params):
    market = Market.of(ohlc(STILL + rows), config, np.float64)
    return scripted(market, trading(params), 2, actions)


@pytest.mark.parametrize(
    ("order", "bar", "position", "net"),
    [
        ((LONG, MARKET, AGGRESSIVE), (101, 104, 100, 103), 1, (103 - 101) / 100 - 0.002),
        ((LONG, MARKET, PATIENT), (101, 104, 100, 103), 1 / 3, 0.018 / 3),
        ((HALF_SHORT, MARKET, NORMAL), (101, 104, 100, 103), -1 / 3, (-0.02 - 0.002) / 3),
        # Limit orders are priced at 99, 99.5 and 99.8 to buy, and pay the fee alone.
        ((LONG, LIMIT, PATIENT), (100, 102, 98.99, 102), 1, (102 - 99) / 100 - 0.001),
        ((LONG, LIMIT, PATIENT), (100, 102, 99, 102), 0, 0),
        ((LONG, LIMIT, NORMAL), (97, 98, 96, 98), 1, (98 - 99.5) / 100 - 0.001),
        ((SHORT, LIMIT, AGGRESSIVE), (100, 100.21, 99, 99), -1, (100.2 - 99) / 100 - 0.001),
        ((SHORT, LIMIT, AGGRESSIVE), (100, 100.2, 99, 99), 0, 0),
        # Immediate-or-cancel orders accept 100, 100.5 and 101 to buy, and fill at the open.
        ((LONG, IOC, PATIENT), (100, 102, 100, 102), 1, 0.02 - 0.002),
        ((LONG, IOC, PATIENT), (100.01, 102, 99, 102), 0, 0),
        ((LONG, IOC, NORMAL), (100.3, 102, 99, 102), 1, (102 - 100.3) / 100 - 0.002),
        ((HALF_SHORT, IOC, AGGRESSIVE), (99, 100, 97, 98), -0.5, 0.5 * (0.01 - 0.002)),
        ((HALF_SHORT, IOC, AGGRESSIVE), (98.99, 100, 97, 98), 0, 0),
    ],
)
def test_one_order(order, bar, position, net):
    run = books([bar], [action(*order)])
    assert (run.position[0], run.net[0]) == pytest.approx((position, net), abs=1e-12)


def test_a_position_is_held_for_free_and_reversed_at_the_open():
    rows = [(100, 110, 100, 110), (110, 121, 110, 121), (120, 121, 99, 99)]
    orders = [action(target, MARKET, AGGRESSIVE) for target in (LONG, LONG, SHORT)]
    run = books(rows, orders, max_position_absolute=8)
    reversal = 2 * (99 - 121) / 121 - 4 * (99 - 120) / 121 - 4 * 0.002
    np.testing.assert_allclose(run.net, [2 * (0.1 - 0.002), 0.2, reversal], atol=1e-12)
    assert (run.position.tolist(), run.trades) == ([2, 2, -2], 2)


def test_prices_round_away_from_the_market_and_the_spread_is_at_least_a_tick():
    coarse = TERMS.model_copy(update={"tick_size": 1.0})
    bought = books([(100, 100, 98, 100)], [action(LONG, LIMIT, AGGRESSIVE)], coarse)
    sold = books([(100, 102, 100, 100)], [action(SHORT, LIMIT, AGGRESSIVE)], coarse)
    taken = books([(100, 100, 100, 100)], [action(LONG, MARKET, AGGRESSIVE)], coarse)
    assert (bought.net[0], sold.net[0], taken.net[0]) == pytest.approx((0.009, 0.009, -0.006))


def test_sizing_follows_kelly_and_resizing_pays_like_a_trade():
    rows = [(100, 110, 100, 110), (110, 110, 99, 99), (100, 101, 99, 101)]
    sizing = {"kelly_floor": 0.25, "kelly_window": 2, "kelly_min_trades": 1, "kelly_fraction": 1.0}
    run = books(rows, [action(LONG, MARKET, AGGRESSIVE)] * 3, **sizing)
    # After returns of 9.8% and -10% the Kelly size is negative, so the floor applies.
    assert run.position.tolist() == [1, 1, 0.25]
    assert run.net[2] == pytest.approx((101 - 99) / 99 - 0.75 * (101 - 100) / 99 - 0.75 * 0.002)


def test_the_training_reward_is_the_scored_return_with_its_adjustments():
    bars = bars_of(frame())
    terms = fit_config(bars, validation_start=500)
    params = trading({"transaction_cost_multiplier": 2.0, "hold_penalty_weight": 1.5})
    market = Market.of(bars, terms)
    envs = MarketEnvironments(
        market, params, spans=[range(64, 189)], envs=1, seed=0, risk_charge=1.3
    )
    actions = torch.tensor(
        [action(FLAT, MARKET, NORMAL), *np.random.default_rng(0).integers(0, 45, 99)]
    )
    first = int(envs.state[0, 0])
    rewards = [float(envs.step(each[None]).reward) for each in actions]
    run = scripted(market, params, first, actions)
    expected = (run.gross - 2 * run.cost) / terms.return_deviation - 0.0075 * (
        abs(run.exposure) < 0.02
    )
    expected -= 1.3 / terms.bars_per_year**0.5 * run.exposure**2
    np.testing.assert_allclose(rewards, expected, atol=1e-5)


def test_training_visits_each_bar_once_and_never_crosses_into_validation():
    bars = bars_of(frame())
    market = Market.of(bars, fit_config(bars, validation_start=500))
    envs = MarketEnvironments(market, trading(), spans=[range(64, 499)], envs=1, seed=3)
    reached = []
    for _ in range(435):
        outcome = envs.step(torch.tensor([action(LONG, MARKET, AGGRESSIVE)]))
        reached.append(int(outcome.next_state[0, 0]))
        assert torch.equal(envs.state, outcome.next_state) == bool(outcome.continues)
    assert sorted(reached) == list(range(65, 500))


@pytest.mark.parametrize("end", [150, 1_100, 4_100, 900_000])
def test_stretches_lie_inside_the_segment_and_are_bounded(end):
    firsts, length = stretches(100, end)
    assert firsts[0] >= 100
    assert firsts[-1] + length == end - 1
    assert all(np.diff(firsts) >= length)
    assert min(0.95 * (end - 101), 60_000) <= len(firsts) * length <= 512 * 128


@pytest.mark.parametrize(
    ("tick", "offset"), [(0.25, 0), (0.01, 0), (1 / 32, 0), (0.25, 0.137), (0, 0)]
)
def test_the_tick_is_inferred(tick, offset):
    table = frame()
    prices = table[["Open", "High", "Low", "Close"]]
    if tick:
        prices = ((prices / tick).round() * tick + offset).astype("float32")
    assert infer_tick_size(bars_of(table.assign(**prices))) == pytest.approx(tick)


@pytest.mark.parametrize("stubborn", [False, True])
def test_a_long_run_in_legs_equals_one_that_goes_bar_by_bar(monkeypatch, stubborn):
    bars = bars_of(frame())
    market = Market.of(bars, fit_config(bars, validation_start=500), np.float64)

    def policy(seen):
        """A stubborn one holds whichever side it first took, and so never forgets its start."""
        signal = seen[:, 0] + (100 if stubborn else 0.5) * seen[:, -1]
        return torch.where(
            signal > 0, action(LONG, MARKET, NORMAL), action(SHORT, MARKET, AGGRESSIVE)
        )

    plain = straight_through(policy, market, trading(), 64)
    monkeypatch.setattr("trials.market.evaluation.backtest.LEGS_FROM_BARS", 0)
    monkeypatch.setattr("trials.market.evaluation.backtest.LEG_BARS", 50)
    np.testing.assert_array_equal(straight_through(policy, market, trading(), 64).net, plain.net)


def test_tables_built_in_pieces_and_shared_equal_those_built_whole(tmp_path, monkeypatch):
    bars = bars_of(frame(signal=np.sin(np.arange(900))), features=["signal"])
    bars.save(path := tmp_path / "bars.safetensors")
    whole = build_tables(bars, terms := fit_config(bars, validation_start=500))
    monkeypatch.setattr("trials.market.env.tables.SHARED_FROM_BYTES", 0)
    monkeypatch.setattr("trials.market.env.tables._PIECE", 200)
    for _ in range(2):
        for mapped, plain in zip(load_tables(path, terms), whole, strict=True):
            assert isinstance(mapped, np.memmap)
            np.testing.assert_allclose(mapped, plain, atol=1e-6)
    assert len(list(tmp_path.glob("*.tables"))) == 1
