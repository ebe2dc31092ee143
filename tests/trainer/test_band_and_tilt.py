"""The no-trade band and the kept tilt, against plain loops and mirrored prices."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support.baskets import closes, pin, random_checkpoints, random_policy, write_files
from tests.support.markets import bars_of, frame, trading
from trials.market.data.basket import Basket
from trials.market.env.config import MarketConfig, fit_config
from trials.market.env.environments import market_shape, with_kept_tilt
from trials.market.env.features import mirror_signs, observations
from trials.market.evaluation.portfolio import Portfolio
from trials.rl.agents.registry import AGENTS
from trials.rl.export.weights import read_policy

TABLE = closes()


def books_of(folder, params=None, **keys):
    task, random = pin(folder, **keys), torch.Generator().manual_seed(0)
    portfolio = Portfolio(Basket.load(folder / "bars.safetensors"), task.config)

    def policy(seen):
        return torch.randint(len(task.config.actions), (len(seen),), generator=random)

    return portfolio, portfolio.run([(0, policy)], trading(params))


def test_a_scaled_position_moves_only_by_the_band_or_more(tmp_path):
    write_files(tmp_path / "bars", TABLE)
    keys = {"data": "bars/*", "fee_bps": 3, "spread_bps": 0, "tick_size": 0}
    _, free = books_of(tmp_path, no_trade_band=0, **keys)
    portfolio, banded = books_of(tmp_path, no_trade_band=0.4, **keys)
    for symbol in "ABD":
        rows, run, held = banded.rows[symbol], banded.runs[symbol], [0.0]
        full = portfolio.sizes(1)[symbol][rows]
        for wanted, size in zip(free.runs[symbol].position, full, strict=True):
            held.append(wanted if abs(wanted - held[-1]) >= 0.4 * size else held[-1])
        returns = portfolio.basket.instruments[symbol].returns[1:][rows]
        np.testing.assert_allclose(run.position, held[1:], atol=1e-12)
        np.testing.assert_allclose(
            run.net, held[1:] * returns - 3e-4 * abs(np.diff(held)), atol=1e-12
        )
        assert run.trades == np.count_nonzero(np.diff(held)) < 0.7 * free.runs[symbol].trades


@pytest.mark.parametrize("kelly_floor", [1.0, 0.25])
def test_one_instruments_orders_and_its_sizing_obey_the_band(tmp_path, kelly_floor):
    frame().to_csv(tmp_path / "a.csv", index=False)
    params = {"kelly_floor": kelly_floor}
    free, banded = (
        books_of(tmp_path, params, data="a.csv", no_trade_band=band)[1].runs[""]
        for band in (0, 0.4)
    )
    for part in ("ordered", "resized")[: 1 + (kelly_floor < 1)]:
        small = [abs(getattr(run, part)) < 0.39 * kelly_floor for run in (free, banded)]
        assert getattr(free, part)[small[0]].any() and not getattr(banded, part)[small[1]].any()
    np.testing.assert_allclose(
        (banded.ordered + banded.resized).cumsum(), banded.position, atol=1e-9
    )


def test_only_new_markets_that_are_sized_by_volatility_have_a_band(tmp_path):
    write_files(tmp_path / "bars", TABLE)
    assert pin(tmp_path, data="bars/A.csv").config.no_trade_band == 0
    task = pin(tmp_path, data="bars/*")
    random_policy(tmp_path, task)
    manifest = json.loads((tmp_path / "policy/policy.json").read_text())
    assert (manifest["market"].pop("no_trade_band"), manifest["format_version"]) == (0.25, 4)
    assert MarketConfig(**manifest["market"]).no_trade_band == 0


def test_the_mirror_of_an_observation_is_that_of_the_inverted_prices():
    table = frame(signal=np.random.default_rng(0).normal(size=900))
    prices = (table[["Open", "High", "Low", "Close"]] / 100) ** 0.01  # Small moves invert exactly.
    inverted = (1 / prices).rename(columns={"High": "Low", "Low": "High"})
    seen = []
    for sign, each in ((1, prices), (-1, inverted)):
        bars = bars_of(table.assign(**each, signal=sign * table["signal"]), features=["signal"])
        terms = fit_config(bars, validation_start=600, tick_size=0).sized_to(0.15)
        seen.append(observations(bars, terms)[300:])
    assert (abs(seen[0][:, :-1]).max(axis=0) > 0.05).sum() >= terms.observation_size - 2
    np.testing.assert_allclose(seen[0] * mirror_signs(terms), seen[1], atol=0.01)


def test_a_policy_keeps_as_much_of_its_tilt_as_it_is_told(tmp_path):
    write_files(tmp_path / "bars", TABLE)
    task = pin(tmp_path, data="bars/*")
    params, (path,) = random_checkpoints(tmp_path, task, 1)
    config, signs = AGENTS["rainbow"].configure(params), torch.tensor(mirror_signs(task.config))
    seed = read_policy(path, "rainbow", config, market_shape(task.config), 8)
    seen = torch.randn(2_000, len(signs), generator=torch.Generator().manual_seed(0))
    seen, tilts = torch.cat([seen, seen * signs]), {}
    for kept in (0, 0.5, 1):
        policy = with_kept_tilt(seed, task.config, trading().model_copy(update={"kept_tilt": kept}))
        tilts[kept] = abs(pd.Series(policy(seen) // 3 - 2).mean())
    assert 0 == tilts[0] < tilts[0.5] < tilts[1]
    assert with_kept_tilt(seed, task.config, trading()) is seed  # Stored studies name no share.


def test_each_nights_orders_start_from_the_last_nights_targets(tmp_path):
    (table := TABLE[["A", "D"]].ffill()).to_csv(tmp_path / "a.csv")
    policy = random_policy(tmp_path, task := pin(tmp_path, data="a.csv", symbols="all"))
    policy._policy = lambda seen: torch.full((len(seen),), task.config.actions.index(38))
    nights = [policy.predict(table[:end]).orders for end in range(1_060, 1_100)]
    for last, next_one in pairwise(nights):
        assert [o.position for o in next_one] == pytest.approx([o.target for o in last])
