"""A basket's accounting, against a ledger worked out on paper and against plain pandas."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from tests.support.baskets import (
    closes,
    final_test,
    pin,
    random_policy,
    sharpe_of_rows,
    write_files,
)
from tests.support.markets import assignment, bars_of, frame, trading
from trials.common.contract import TEST_ROWS
from trials.common.errors import InputError
from trials.market.data.basket import Basket
from trials.market.env.config import Instrument, MarketConfig
from trials.market.env.environments import MarketEnvironments
from trials.market.evaluation.backtest import Walk
from trials.market.evaluation.portfolio import Portfolio
from trials.market.final_test import HoldoutTest, run_test
from trials.rl.training import train

TABLE = closes()
ACCOUNT = {"funding_bps": 400, "borrow_bps": 100, "fee_bps": {"A": 5, "default": 1}}


def test_two_instruments_with_a_listing_a_delisting_funding_and_rescaling():
    days = pd.date_range("2020-01-01", periods=7, freq="30D")
    prices = {"A": [100, 100, 100, 110, 99, 99, 108.9], "B": [None, 50, 50, 50, 45, 54, None]}
    basket = Basket(
        {s: bars_of(pd.DataFrame({"Date": days, "Close": p}).dropna()) for s, p in prices.items()}
    )
    basket.__dict__["delisted"] = frozenset("B")
    costs = {"spread_bps": 0, "tick_size": 0, "follows_tick": False, "bars_per_year": 10}
    terms = MarketConfig(
        fee_bps=0,
        **costs,
        bar_seconds=30 * 86_400,
        return_deviation=1,
        volatility_target=1,
        lookback=2,
        funding_bps=1_000,  # 1% a bar
        borrow_bps=500,  # 0.5% a bar
        instruments=(
            Instrument(symbol="A", fee_bps=10, **costs),
            Instrument(symbol="B", fee_bps=20, **costs),
        ),
    )
    portfolio = Portfolio(basket, terms)
    portfolio.tables.size[:] = [0, 0, 2, 3, 2, 2, 2, 0, 0, 1, 4, 4]  # Volatility asks for these.
    long, short = (terms.actions.index(code) for code in (38, 2))
    script = iter([[long, short]] * 4)
    books = portfolio.run([(0, lambda seen: torch.tensor(next(script)))], trading())
    # A is alone at its first order, and then has half. B sells short from its third close.
    np.testing.assert_allclose(books.runs["A"].position, [2, 1.5, 1, 1])
    np.testing.assert_allclose(books.runs["B"].position, [-0.5, -2])
    on_paper = [
        *[0] * 3,
        # The gain, the fee, and interest on the 1 that is borrowed.
        2 * 0.10 - 2 * 0.001 - 1 * 0.01,
        # A is rescaled by 0.5 and borrows 0.5. B is sold, and pays for the loan of 0.5.
        (1.5 * -0.10 - 0.5 * 0.001 - 0.5 * 0.01) + (-0.5 * -0.10 - 0.5 * 0.002 - 0.5 * 0.005),
        # B is rescaled by 1.5, and then all 2 are bought back at its last close.
        (0 - 0.5 * 0.001) + (-2 * 0.20 - 1.5 * 0.002 - 2 * 0.005 - 2 * 0.002),
        1 * 0.10,
    ]
    np.testing.assert_allclose(books.net, on_paper, atol=1e-12)


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("basket")
    write_files(folder / "bars", TABLE)
    task = pin(folder, data="bars/*", **ACCOUNT)
    return folder, task, random_policy(folder, task)


@pytest.fixture(scope="module")
def without_band(tmp_path_factory):
    folder = tmp_path_factory.mktemp("no-band")
    write_files(folder / "bars", TABLE)
    task = pin(folder, data="bars/*", no_trade_band=0, **ACCOUNT)
    return folder, task, random_policy(folder, task)


def test_the_simple_rules_match_plain_pandas(tmp_path):
    table = TABLE[["A", "B"]]
    table.to_csv(tmp_path / "a.csv")
    task = pin(tmp_path, data="a.csv", symbols="all", fee_bps=4, spread_bps=0, tick_size=0)
    found = HoldoutTest(task, final_test(tmp_path, task), bool).figures()["baselines"]
    returns = table.pct_change()
    yearly = pd.Series({s: each.bars_per_year for s, each in task.config.each().items()})
    scaled = 0.15 / yearly**0.5 / returns.rolling(64).std()
    year_ago = table.reindex(table.index - pd.Timedelta(days=365), method="ffill").to_numpy()
    rules = {
        "buy_and_hold": 0 * scaled + 1,
        "scaled_long": scaled,
        "momentum": np.sign(table - year_ago) * scaled,
    }
    for name, wanted in rules.items():
        held = (wanted / 2)[task.test_start :].shift().fillna(0)
        net = (held * returns[task.test_start :] - 4e-4 * held.diff().abs().fillna(0)).sum(axis=1)
        assert found[name] == pytest.approx(net.mean() / net.std() * task.yearly("test") ** 0.5)


def test_timing_takes_out_the_mean_exposure_of_all_earlier_bars(studied):
    folder, task, policy = studied
    test = HoldoutTest(task, final_test(folder, task, seeds=2), bool)
    start, sizes = test.figures()["start"], Portfolio(test._history, task.config).sizes(1)
    before, during = (policy.predict(folder / "bars", start=each).table for each in (None, start))
    earned = []
    for symbol, bars in test._history.instruments.items():
        own = [each[each["symbol"] == symbol].reset_index() for each in (before, during)]
        first = bars.row_at(test.starts[0])
        held = pd.concat([own[0][:first], own[1][first:]])["position"].shift(-1)
        if symbol == "C":  # Its last row shows it sold.
            held.iloc[-2] = test.books.runs["C"].position[-1]
        exposure = (held / sizes[symbol]).iloc[task.config.lookback : -1].drop(first - 1)
        usual = exposure.expanding().mean().shift().loc[first:]
        gains = usual * sizes[symbol][first:-1] * bars.returns[first + 1 :]
        earned.append(gains.set_axis(own[1]["time"].str[:10][first + 1 :]))
    plain = pd.concat(earned).groupby(level=0).sum()
    np.testing.assert_allclose(test._passive()[1:], plain, atol=2e-5)


def test_a_fixed_book_of_longs_and_shorts_has_no_timing(without_band):
    folder, task, _ = without_band
    test = HoldoutTest(task, final_test(folder, task), bool)
    sides = {"A": (38, 1.0), "B": (2, -1.0), "C": (38, 1.0), "D": (2, -1.0)}
    walks = {}
    for symbol, span in test.portfolio.spans(test.starts[0]).items():
        bar, (code, side) = torch.arange(span.start, span.stop), sides[symbol]
        action = torch.full_like(bar, task.config.actions.index(code))
        walks[symbol] = Walk(bar, action, side * (bar > span.start).double())
    test.books = books = test.portfolio.books(walks, trading(), test.starts[0])
    earlier = {symbol: np.full(500, side) for symbol, (_, side) in sides.items()}
    gross = books.total_of(lambda run: run.gross)
    test._passive = lambda: test.portfolio.passive(books, earlier, trading())
    assert (gross - test._passive()).std() < 0.02 * gross.std()
    assert not test.verdict()["passed"]


def test_the_training_reward_is_the_books_in_units_of_the_target(tmp_path):
    (TABLE["A"] ** 0.2).rename("Close").to_csv(tmp_path / "A.csv")  # Calm, so that it borrows.
    task = pin(
        tmp_path,
        data="A.csv",
        volatility_target=0.2,
        funding_bps=500,
        borrow_bps=200,
        no_trade_band=0,
        fee_bps=0,
        spread_bps=0,
    )
    portfolio = Portfolio(Basket.load(tmp_path / "bars.safetensors"), task.config)
    config, span = trading({"hold_penalty_weight": 0}), range(300, 400)
    market = Portfolio(
        portfolio.basket,
        task.config,
        portfolio.tables._make(t.astype("f4") for t in portfolio.tables),
    ).market
    envs = MarketEnvironments(market, config, spans=[span], envs=1, seed=0)
    actions = torch.randint(15, (100, 1), generator=torch.Generator().manual_seed(0))
    steps = [(envs.state[0, 1].item(), envs.step(action).reward.item()) for action in actions]
    exposures, rewards = torch.tensor(steps, dtype=torch.float64).T
    run = portfolio.books(
        {"": Walk(torch.arange(300, 400), actions[:, 0], exposures)}, config, 0
    ).runs[""]
    assert run.position.max() > 1 and run.position.min() < 0
    np.testing.assert_allclose(rewards * task.config.return_deviation, run.net, atol=1e-6)


@pytest.mark.parametrize("data", ["bars/*", "one.csv"])
def test_long_only_never_shorts_and_leverage_caps_the_exposure(tmp_path, data):
    write_files(tmp_path / "bars", TABLE)
    frame(1_100).to_csv(tmp_path / "one.csv", index=False)
    task = pin(tmp_path, data=data, long_only=True, leverage=0.4)
    rows = random_policy(tmp_path, task).predict(tmp_path / data).table
    held = rows.assign(symbol=rows.get("symbol", "")).pivot(
        index="time", columns="symbol", values="position"
    )
    by_date = held.groupby(held.index.str[:10]).last()
    assert rows["position"].min() == 0
    assert 0.25 < by_date.sum(axis=1).max() <= 0.4 + 1e-9


def test_the_rows_of_predict_add_up_to_the_test(studied):
    folder, task, policy = studied
    found = run_test(task, final_test(folder, task, seeds=2), bool)["test"]
    prediction = policy.predict(folder / "bars", start=found["start"])
    rows = prediction.table[prediction.table["time"] >= found["start"]]
    assert sharpe_of_rows(rows, task.yearly("test")) == pytest.approx(found["score"], abs=1e-9)
    assert prediction.sharpe == pytest.approx(found["score"], abs=1e-9)
    assert found["score"] not in found["seeds"] and found["pooled_seeds"] == 2
    assert rows[rows["symbol"] == "C"]["position"].iloc[-1] == 0
    assert [order.symbol for order in prediction.orders] == ["A", "B", "D"]
    assert sum(each["annual_return"] for each in found["instruments"]) == pytest.approx(
        found["annual_return"]
    )


@pytest.mark.filterwarnings("ignore:B. The policy needs a history")
def test_tonights_orders_lead_to_tomorrows_positions(studied, tmp_path):
    folder, _, policy = studied
    rows = policy.predict(folder / "bars").table
    table = rows.assign(day=rows["time"].str[:10]).pivot(
        index="day", columns="symbol", values="position"
    )
    write_files(tmp_path, TABLE[:-150])
    today, tomorrow = table.iloc[-151], table.iloc[-150]
    assert today.notna().all() and tomorrow.notna().all()
    orders = policy.next_actions(tmp_path, today.to_dict())
    signed = [{"buy": 1, "sell": -1, "hold": 0}[order.side] * order.size for order in orders]
    np.testing.assert_allclose(today + signed, tomorrow, atol=1e-6)


@settings(max_examples=8)
@given(st.integers(0, 200), st.sampled_from([-0.2, 0.03]), st.booleans())
def test_any_history_of_the_stated_length_gives_the_same_orders(
    studied, without_band, extra, position, known
):
    _, _, policy = studied if known else without_band  # A band remembers an unknown position.
    whole = {symbol: TABLE[symbol].dropna().rename("Close").to_frame() for symbol in "AD"}
    recent = {symbol: table[-policy.history_bars - extra :] for symbol, table in whole.items()}
    held = {"A": position} if known else None
    one, other = (policy.predict(bars, positions=held).orders for bars in (whole, recent))
    assert [(o.action, o.size) for o in one] == [(o.action, o.size) for o in other]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("symbol,position\nZZ,0.1\n", "'ZZ', which is not among"),
        ("symbol,position\nA,lots\n", "position in 'A' is 'lots'"),
        ("symbol,position\nA,0.1\na,0.2\n", "'a' twice"),
        ("symbol,position\nA,0,25\n", "more fields than its header"),
        ("ticker,weight\nA,0.1\n", "the columns symbol and position"),
    ],
)
def test_positions_that_cannot_be_used_are_refused(studied, tmp_path, text, said):
    folder, _, policy = studied
    (tmp_path / "held.csv").write_text(text)
    with pytest.raises(InputError, match=said):
        policy.next_actions(folder / "bars", tmp_path / "held.csv")


def test_an_instrument_whose_bars_are_missing_tonight_is_named(studied):
    folder, _, policy = studied
    prediction = policy.predict([folder / "bars/A.csv", folder / "bars/B.csv"])
    assert any("do not hold them: D." in warning for warning in prediction.warnings)


def trained_rows(folder, table):
    """Returns the rows of a walk-forward test, and each refit's trained weights by its first date.

    Random weights trade it, since they answer to the least change in what they see.
    """
    write_files(folder / "bars", table)
    table["A"].shift().diff().dropna().rename("level").to_csv(folder / "f.csv")
    split, features = {"validation": "2023-01-01", "test": "2023-10-01"}, [{"file": "f.csv"}]
    task = pin(
        folder, data="bars/*", split=split, refit="6mo", leverage=1, features=features, **ACCOUNT
    )
    work, weights = final_test(folder, task), {}
    for index in range(task.refits - 1):
        (own := folder / f"refit-{index}").mkdir(exist_ok=True)
        refit = assignment(
            task,
            {"learning_rate": 3e-3},
            {"steps": 320, "width": 8},
            refit=index,
            score="last",
            folder=own,
        )
        refit = refit.model_copy(update={"inputs": work.inputs})
        saved = load_file(own / list(train(refit))[-1].checkpoint)
        weights[task.summary.refits[index]] = torch.cat([each.flatten() for each in saved.values()])
    run_test(task, work, bool)
    return pd.read_parquet(folder / TEST_ROWS), weights


@pytest.fixture(scope="module")
def unaltered(tmp_path_factory):
    return trained_rows(tmp_path_factory.mktemp("unaltered"), TABLE)


@pytest.mark.parametrize(
    ("symbol", "day", "hour"),
    [
        ("A", "2024-04-01", 21),
        ("A", "2024-02-14", 21),
        ("C", "2024-06-04", 16),
        ("B", "2024-10-01", 21),
    ],
)
def test_altering_a_bar_changes_no_earlier_order(unaltered, tmp_path, symbol, day, hour):
    table = TABLE.copy()
    table.loc[day:, symbol] *= 1.3
    (altered, retrained), (unaltered, trained) = trained_rows(tmp_path, table), unaltered
    assert [retrained[start].equal(trained[start]) for start in trained] == [
        start[:10] <= day for start in trained
    ]
    earlier = unaltered["time"] < f"{day}T{hour}"
    assert (unaltered[earlier]["time"] > day).any() or symbol != "A"  # Others closed that day.
    pd.testing.assert_frame_equal(altered[earlier], unaltered[earlier])
    assert (altered["action"] != unaltered["action"])[~earlier].any()
    assert unaltered["action"].nunique() > 2


def test_one_instruments_refits_fit_their_own_scaling_and_carry_the_position(tmp_path):
    table = frame(1_500, signal=np.arange(1_500.0))
    table.to_csv(tmp_path / "a.csv", index=False)
    task = pin(tmp_path, data="a.csv", refit="6mo", features=["signal"])
    assert [each.scaling.features[0].mean for each in task.windows] == [
        (each.end - 1) / 2 for each in task.windows
    ]
    test = HoldoutTest(task, final_test(tmp_path, task), bool)
    for window in task.windows[:-1]:
        scale, row = window.scaling.features[0], window.end - task.test_start + 128
        assert test.portfolio.tables.features[row, -2] == pytest.approx(
            (window.end - scale.mean) / scale.deviation
        )
    always_long = [(start, lambda seen: torch.tensor([38])) for start in test.starts]
    assert len(always_long) == 3 and test.portfolio.run(always_long, trading()).trades == 1


def test_a_profit_from_one_instruments_computed_prices_gets_a_doubt_that_names_it(tmp_path):
    table = closes(trend=0)
    table["A"] = table["A"].rolling(8).mean()
    table.to_csv(tmp_path / "a.csv")
    task = pin(tmp_path, data="a.csv", symbols="all")
    test = HoldoutTest(task, final_test(tmp_path, task), bool)
    follow = [(test.starts[0], lambda seen: 12 * (seen[:, 0] > 0) + 2)]
    test.books = test.portfolio.run(follow, trading())
    verdict = test.verdict()
    assert verdict["passed"] and verdict["doubts"][0].startswith("For A: These look like prices")


@pytest.mark.parametrize("stale", [slice(700, 720), slice(700, 940), slice(0, 700)])
def test_a_stale_stretch_swells_no_position(tmp_path, stale):
    table = TABLE[["A", "D"]].copy()
    table.iloc[stale, 0] = np.nan
    table["A"] = table["A"].ffill().bfill()
    table.to_csv(tmp_path / "a.csv")
    task = pin(tmp_path, data="a.csv", symbols="all")
    portfolio = Portfolio(Basket.load(tmp_path / "bars.safetensors"), task.config)
    held = portfolio.run([(0, lambda seen: torch.tensor([14, 14]))], trading()).runs["A"].position
    usual = 0.15 / 261**0.5 / TABLE["A"].pct_change().rolling(64).std().min() / 2
    assert 0 < held.max() < 1.5 * usual


def test_predict_names_files_as_the_study_did_and_passes_over_strays(tmp_path):
    (tmp_path / "bars").mkdir()
    (tmp_path / "iv").mkdir()
    TABLE["A"].rename("Settle").to_csv(tmp_path / "bars/A.csv")
    TABLE["D"].dropna().rename("Close").to_frame().assign(Symbol="D=F").to_csv(
        tmp_path / "bars/D.csv"
    )
    TABLE["A"].diff().dropna().rename("level").to_csv(tmp_path / "iv/A.csv")
    task = pin(tmp_path, data="bars/*.csv", features=[{"file": "iv/A.csv"}])
    policy = random_policy(tmp_path, task)
    (tmp_path / "bars/README.md").write_text("Some bars.")
    prediction = policy.predict(tmp_path / "bars")
    assert [order.symbol for order in prediction.orders] == ["A", "D"]
    assert prediction.sharpe == policy.predict(tmp_path / "bars.safetensors").sharpe
