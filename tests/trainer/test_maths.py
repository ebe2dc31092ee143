import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import published
from trials.maths import performance
from trials.maths.distributions import categorical_projection, even_projection, quantile_loss


def tensors(inputs):
    return {name: torch.tensor(values, dtype=torch.float64) for name, values in inputs.items()}


def test_both_projections_match_the_published_values():
    atoms, weights, support = tensors(published.PROJECTION).values()
    plain = categorical_projection(atoms=atoms, weights=weights, support=support)
    fast = [
        even_projection(atoms=a, weights=w, low=float(s[0]), high=float(s[-1]), count=len(s))
        for a, w, s in zip(atoms, weights, support, strict=True)
    ]
    np.testing.assert_allclose(plain, published.PROJECTED, atol=1e-6)
    np.testing.assert_allclose(torch.stack(fast), published.PROJECTED, atol=1e-6)


@given(
    seed=st.integers(0, 999),
    count=st.integers(2, 30),
    low=st.integers(-5, 0),
    span=st.sampled_from([0.1, 1.7, 9.0]),
)
def test_the_even_projection_equals_the_general_one(seed, count, low, span):
    support = torch.linspace(low, low + span, count, dtype=torch.float64)
    atoms, weights = torch.tensor(np.random.default_rng(seed).normal(0, 4, (2, 3, count + 2)))
    atoms[0, :count] = support
    fast = even_projection(atoms=atoms, weights=weights, low=low, high=low + span, count=count)
    torch.testing.assert_close(
        fast, categorical_projection(atoms=atoms, weights=weights, support=support)
    )


def test_the_quantile_loss_matches_the_published_values():
    for kappa, expected in published.QUANTILE_LOSSES.items():
        loss = quantile_loss(**tensors(published.QUANTILES), kappa=kappa)
        np.testing.assert_allclose(loss, expected, atol=1e-6)


def test_sharpe_and_drawdown_match_the_published_values():
    for listed, *expected in published.PERFORMANCE:
        returns = np.array(listed)
        found = [performance.sharpe(returns, 252), performance.drawdowns(returns).min()]
        assert found == pytest.approx(expected, abs=1e-8)


def test_a_series_that_never_moves_scores_zero():
    assert performance.sharpe(np.zeros(50), 252) == performance.sharpe(np.full(50, 0.1), 252) == 0


def test_the_deflated_sharpe_ratio_matches_the_published_values():
    for tries, expected in published.DEFLATED.items():
        found = performance.deflated_sharpe(**published.DEFLATION, tries=tries)
        assert found == pytest.approx(expected, abs=5e-5)
