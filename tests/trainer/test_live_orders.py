"""An exported policy's order, and what it says of the bars that it is given."""

import hashlib
import warnings

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save

import hpo
from benchmarks.edgeless import PRICES, edgeless_market
from tests.support.markets import SMALL, SPACES, bars_of, frame
from trials.market.data.basket import ALONE, Basket
from trials.market.env.config import fit_config
from trials.market.env.environments import market_shape
from trials.market.live.provenance import provenance_fields
from trials.rl.agents.on_policy.network import ActorCritic
from trials.rl.agents.rainbow.network import QNetwork
from trials.rl.agents.registry import AGENTS
from trials.rl.export.folder import MANIFEST, POLICY_PREFIX, WEIGHTS, Manifest

TABLE = frame(700)
MARKETS = [
    TABLE,
    *(edgeless_market(*each, 1, 700) for each in (("adjusted_tick", 1), ("locked_limits", 0.03))),
]


def random_policy(folder, table=TABLE, agent="rainbow", seed=0, studied=600, **params):
    """Its weights are noise, so the least change in an observation may change its action."""
    params, bars = SPACES[agent].configure(SMALL | params), bars_of(table)[:studied]
    make = QNetwork if agent == "rainbow" else ActorCritic
    shape = market_shape(fit_config(bars, validation_start=300))
    layout = make(AGENTS[agent].configure(params), shape, 8, torch.device("cpu")).layout
    flat = torch.randn(layout.size, generator=torch.Generator().manual_seed(seed))
    weights = save({POLICY_PREFIX + name: t.clone() for name, t in layout.views(flat).items()})
    manifest = Manifest(
        agent=agent,
        study="random",
        trial=0,
        params=params,
        width=8,
        seeds=1,
        result=None,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        market=fit_config(bars, validation_start=300),
        **provenance_fields(Basket({ALONE: bars}), 450),
    )
    (folder / WEIGHTS).write_bytes(weights)
    (folder / MANIFEST).write_text(manifest.model_dump_json())
    return hpo.load_policy(folder)


def plain(order):
    return {key: value for key, value in vars(order).items() if key != "warnings"}


@settings(max_examples=25)
@given(
    market=st.integers(0, 2),
    agent=st.sampled_from(["rainbow", "ppo"]),
    seed=st.integers(0, 99),
    floor=st.sampled_from([0.25, 1.0]),
    day=st.integers(400, 700),
    more=st.integers(1, 150),
    position=st.none() | st.floats(-2, 2, allow_subnormal=False),
)
def test_every_history_of_the_stated_length_or_more_gives_the_same_order(
    tmp_path_factory, market, agent, seed, floor, day, more, position
):
    sizing = {"kelly_floor": floor, "kelly_window": 50, "kelly_fraction": 0.1}
    policy = random_policy(tmp_path_factory.mktemp("p"), MARKETS[market], agent, seed, **sizing)
    known, least = MARKETS[market][:day], policy.history_bars
    histories = (known[-least:], known[-least - more :], known)
    orders = [plain(policy.predict(each, position=position).order) for each in histories]
    if position is not None:
        orders.append(plain(policy.next_action(known, position)))
    assert all(order == orders[0] for order in orders)


def test_a_shorter_history_is_never_used_in_silence(tmp_path):
    policy = random_policy(tmp_path)
    short, needs = TABLE[1 - policy.history_bars :], f"history of {policy.history_bars} bars"
    assert needs in " ".join(policy.predict(short).warnings)
    with pytest.warns(UserWarning, match=needs):
        assert needs in policy.next_action(short).warnings[0]
    with warnings.catch_warnings(action="error"):
        assert "history" not in " ".join(policy.next_action(TABLE[-policy.history_bars :]).warnings)


def test_a_sharpe_that_includes_training_bars_is_labelled(tmp_path):
    policy = random_policy(tmp_path)
    whole, test = policy.predict(TABLE), policy.predict(TABLE, start=str(TABLE["Date"][450]))
    assert (whole.searched_bars, test.searched_bars) == (450 - 64, 0)
    assert whole.unseen_sharpe != whole.sharpe and test.unseen_sharpe == test.sharpe
    assert policy.predict(TABLE[:450]).unseen_sharpe is None


def test_stale_bars_are_warned_of(tmp_path):
    policy = random_policy(tmp_path)
    fresh = TABLE.assign(Date=pd.bdate_range(end=pd.Timestamp.now("UTC").date(), periods=700))
    halted = fresh.copy()
    halted.loc[699, [*PRICES, "Volume"]] = [*[fresh["Close"][698]] * 4, 0]
    said = [" ".join(policy.next_action(each).warnings) for each in (TABLE, fresh, halted)]
    assert ["days old" in each for each in said] == [True, False, False]
    assert ["Nothing seems to have traded" in each for each in said] == [False, False, True]


def test_missing_columns_and_a_tail_of_finer_bars_are_warned_of(tmp_path):
    policy = random_policy(tmp_path)
    hours = pd.date_range(TABLE["Date"][650], periods=50, freq="h")
    tables = (TABLE, TABLE[["Date", "Close"]], TABLE.assign(Date=[*TABLE["Date"][:650], *hours]))
    said = [" ".join(policy.next_action(each).warnings) for each in tables]
    assert ["had highs and lows, volumes" in each for each in said] == [False, True, False]
    assert ["length of 0 days 01:00" in each for each in said] == [False, False, True]


def scaled(table, factor=1.0, power=1.0):
    return table.assign(**factor * 100 * (table[PRICES] / 100) ** power)


LATER = frame(1_100).assign(Date=pd.bdate_range(TABLE["Date"][0], periods=1_100))


@pytest.mark.parametrize(
    ("table", "other"),
    [
        (LATER, False),
        (scaled(LATER, 0.25), False),
        (LATER[650:], False),
        (frame(700, seed=2), True),
        (scaled(LATER[650:], 30), True),
        (scaled(LATER[900:], power=6).assign(Date=pd.bdate_range("2090", periods=200)), True),
    ],
    ids=["more bars", "adjusted", "later", "same dates", "other prices", "far wilder"],
)
def test_another_instruments_bars_are_warned_of(tmp_path, table, other):
    said = " ".join(random_policy(tmp_path, LATER).next_action(table).warnings)
    assert ("another instrument" in said) == other
