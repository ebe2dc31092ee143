import numpy as np
import pytest
from arch.bootstrap import StationaryBootstrap

from trials.market.io.builtin import planted_basket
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


def trend_followers(trend, drift, count=40, bars=1_500, instruments=20):
    """Judges the sign of a fading mean on baskets with a common factor, and counts the edges."""
    edges = 0
    for seed in range(count):
        table = planted_basket(2 * bars, instruments, trend, drift, seed).pct_change()
        moves = (table / table.std()).fillna(0)
        held = np.sign(moves.ewm(span=200).mean()).shift()
        net, passive, long = (
            (each * moves).mean(axis=1).to_numpy()[bars:]
            for each in (held, held.expanding().mean().shift(), 1)
        )
        edges += judge(
            net=net, passive=passive, long=long, bars_per_year=261, seed=0, resamples=200
        ).edge
    return edges


@pytest.mark.parametrize(
    ("trend", "drift", "least", "most"),
    [(0.08, 0, 34, 40), (0, 0, 0, 4), (0, 0.05, 0, 4), (0, np.linspace(-0.08, 0.08, 20), 0, 4)],
)
def test_a_slow_trend_is_an_edge_and_a_drift_is_none(trend, drift, least, most):
    assert least <= trend_followers(trend, drift) <= most


def test_alpha_is_the_intercept_of_a_regression_that_each_resample_fits_again():
    rng = np.random.default_rng(5)
    long = rng.normal(0.005, 0.01, 1_000)
    net = (0.5 + rng.normal(size=1_000)) * long + rng.normal(0.001, 0.005, 1_000)

    def alpha(net, long):
        return np.array(sharpe(net - np.polyfit(long, net, 1)[0] * long, 252))

    low, high = np.quantile(
        StationaryBootstrap(1, net, long, seed=0).apply(alpha, 2_000), [0.05, 0.95]
    )
    found = judge(net=net, passive=0 * net, long=long, bars_per_year=252, seed=0).alpha
    assert found.score == pytest.approx(alpha(net, long))
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.06 * (high - low))
