import numpy as np
import pytest
from arch.bootstrap import StationaryBootstrap

from trials.maths.performance import detectable_sharpe, sharpe
from trials.maths.verdict import judge


def wild_returns(rng, series, bars):
    """GARCH(1, 1) with Student's t shocks, and no drift."""
    shocks = rng.standard_t(4, (bars, series)) / 2**0.5
    returns, variance = np.empty((bars, series)), np.full(series, 1e-4)
    for bar in range(bars):
        returns[bar] = shocks[bar] * variance**0.5
        variance = 2e-6 + 0.1 * returns[bar] ** 2 + 0.88 * variance
    return returns.T


def verdict(position, instrument, seed=0, resamples=200):
    net = position * instrument
    return judge(
        net=net,
        passive=np.r_[0, position[:-1]].cumsum() / np.arange(len(net)).clip(1) * instrument,
        long=instrument,
        bars_per_year=252,
        seed=seed,
        resamples=resamples,
    )


def test_noise_with_fat_tails_and_clustered_volatility_rarely_shows_an_edge():
    rng = np.random.default_rng(0)
    edges = 0
    for seed, instrument in enumerate(wild_returns(rng, 1_000, 500)):
        position = np.repeat(rng.choice([-1, -0.5, 0, 0.5, 1], 100), 5)
        edges += verdict(position, instrument, seed).edge
    assert 10 <= edges <= 75


def test_the_detectable_sharpe_is_found_about_four_times_in_five():
    rng, bars = np.random.default_rng(1), 750
    gain = detectable_sharpe(bars=bars, bars_per_year=252) / 252**0.5
    found = []
    for seed in range(150):
        position = rng.choice([-1.0, 1.0], bars)
        found.append(verdict(position, 0.01 * (rng.normal(size=bars) + gain * position), seed).edge)
    assert 0.7 <= np.mean(found) <= 0.9


def test_being_long_in_a_rising_market_is_no_edge():
    instrument = np.random.default_rng(2).normal(0.002, 0.01, 2_000)
    judgement = verdict(np.ones(2_000), instrument)
    assert judgement.net.low > 1
    assert not judgement.edge


def test_never_trading_is_no_edge():
    judgement = verdict(np.zeros(300), np.random.default_rng(3).normal(0, 0.01, 300))
    assert (judgement.net.low, judgement.net.high, judgement.net.p_value, judgement.edge) == (
        0,
        0,
        1,
        False,
    )


@pytest.mark.parametrize("bars", [1_000, 20_000])
def test_the_interval_from_sums_is_that_of_a_plain_bootstrap(bars):
    instrument = np.random.default_rng(4).normal(0.0005, 0.01, bars)
    plain = StationaryBootstrap(2, instrument, seed=0).apply(
        lambda r: np.array(sharpe(r, 252)), 1_000
    )
    low, high = np.quantile(plain, [0.05, 0.95])
    fast = verdict(np.ones(bars), instrument, resamples=1_000).net
    assert (fast.low, fast.high) == pytest.approx((low, high), abs=0.1 * (high - low))
