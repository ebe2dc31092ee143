"""A rule that exploits a spoilt file passes the test, and is doubted for the right reason."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.edgeless import PRICES, edgeless_market
from tests.support.markets import bars_of, trading
from trials.market.data.basket import ALONE, Basket
from trials.market.data.screening import screen
from trials.market.env.config import fit_config
from trials.market.evaluation.doubts import PassedTest
from trials.market.evaluation.portfolio import Portfolio
from trials.market.io.builtin import planted
from trials.maths.verdict import judge

COUNT, TEST_START = 3_000, 2_000
LAST_RETURN, SIGNAL = 0, 17


def follow(column, sign=1, least=0.0, style=2):
    """Goes fully long or short by the sign of one input, and is flat while that is small."""

    def rule(seen):
        signal = sign * seen[:, column]
        return (18 + 18 * signal.sign() * (signal.abs() > least)).long() + style

    return rule


def market_maker(seen):
    """Alternates between a patient bid and a patient offer."""
    return torch.where(seen[:, -1] > 0, 3, 39)


def doubts(table, rule):
    bars = bars_of(table, features=["signal"] if "signal" in table else [])
    terms = fit_config(bars, validation_start=1_500)

    def run(bars):
        portfolio = Portfolio(Basket({ALONE: bars}), terms)
        return portfolio.run([(int(bars.time[TEST_START]), rule)], trading())

    def without(names):
        return run(replace(bars, features=dict.fromkeys(names, np.zeros(len(bars))))).net

    books = run(bars)
    long = np.r_[0, bars.returns[TEST_START + 1 :]]
    passive = books.runs[ALONE].position.mean() * long
    judgement = judge(
        net=books.net,
        passive=passive,
        long=long,
        bars_per_year=261,
        seed=0,
        resamples=200,
    )
    assert judgement.edge
    passed = PassedTest(Basket({ALONE: bars}), terms, books, passive, long, judgement, 261, without)
    return " ".join(passed.doubts())


def invalid(kind, strength):
    return edgeless_market(kind, strength, seed=5, count=COUNT)


def interpolated():
    closes = planted(COUNT, 0)[["Date", "Close"]]
    return closes.assign(Close=closes["Close"].mask(np.arange(COUNT) % 7 > 4).interpolate())


def misprinted():
    closes = planted(COUNT, 0)[["Date", "Close"]]
    return closes.assign(Close=closes["Close"] * np.where(np.arange(COUNT) % 50 == 7, 0.85, 1))


SPOILT = {
    "Heikin-Ashi": (invalid("heikin_ashi", 0.5), follow(LAST_RETURN), "Heikin-Ashi.*task.data"),
    "Renko": (invalid("renko", 0.5), follow(LAST_RETURN), "Renko"),
    "averaged": (invalid("moving_average", 3), follow(LAST_RETURN), "average over 3 bars"),
    "smoothed": (invalid("smoothed", 0.6), follow(LAST_RETURN), "too smoothly"),
    "stale opens": (invalid("stale_opens", 0.5), follow(LAST_RETURN), "foretell.*open: none"),
    "a hidden spread": (invalid("hidden_spread", 1), market_maker, "spread of .*task.spread_bps"),
    "false wicks": (invalid("bad_wicks", 3), market_maker, "limit order earns.*high: none"),
    "misprints": (misprinted(), follow(LAST_RETURN, -1, 3), "suspect bars"),
    "interpolation": (interpolated(), follow(LAST_RETURN), "suspect bars|nobody could trade"),
    "a leak": (
        invalid("leaking_feature", 10),
        follow(SIGNAL, -1),
        "signal may know.*task.features",
    ),
}


@pytest.mark.parametrize("name", SPOILT)
def test_a_false_edge_raises_a_doubt_that_names_its_cause_and_a_setting(name):
    table, rule, words = SPOILT[name]
    assert re.search(words, doubts(table, rule))


def in_form(table, form):
    if form == "gaps":
        nights = np.exp(np.random.default_rng(0).normal(0, 0.003, len(table)).cumsum())
        return table.assign(**table[PRICES].mul(nights, axis=0))
    rounded = table.round(dict.fromkeys(PRICES, 2))
    return {"plain": table, "cents": rounded, "closes": table[["Date", "Close"]]}[form]


@pytest.mark.parametrize("form", ["plain", "cents", "closes", "gaps"])
@pytest.mark.parametrize("memory", [0.2, -0.2, 0.4, -0.4])
def test_a_true_edge_raises_none_and_only_closes_alone_get_a_warning(memory, form):
    table = in_form(planted(COUNT, memory, seed=6), form)
    assert doubts(table, follow(LAST_RETURN, np.sign(memory))) == ""
    assert len(screen(bars_of(table))) == (form == "closes")


@pytest.mark.parametrize("seed", range(4))
def test_a_reversal_that_starts_overnight_is_no_spread(seed):
    table = planted(6_000, -0.25, seed=seed)
    last = np.log(table["Close"]).diff().shift().fillna(0)
    nights = np.exp((np.random.default_rng(seed).normal(0, 0.005, 6_000) - 0.08 * last).cumsum())
    assert screen(bars_of(table.assign(**table[PRICES].mul(nights, axis=0)))) == []


def test_a_true_edge_survives_a_few_bad_bars_and_an_honest_feature():
    table = planted(COUNT, 0.25, seed=6)
    table = table.assign(signal=table["Close"].pct_change().fillna(0))
    table.loc[2_100::200, "Low"] /= 100
    assert doubts(table, follow(SIGNAL)) == ""
