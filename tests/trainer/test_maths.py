import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trials.maths import performance
from trials.maths.distributions import categorical_projection, even_projection, quantile_loss


def tensors(inputs):
    return {name: torch.tensor(values, dtype=torch.float64) for name, values in inputs.items()}


def test_both_projections_match_the_published_values(reference):
    case = reference["categorical_l2_project"]
    atoms, weights, support = tensors(case["inputs"]).values()
    plain = categorical_projection(atoms=atoms, weights=weights, support=support)
    fast = [
        even_projection(atoms=a, weights=w, low=float(s[0]), high=float(s[-1]), count=len(s))
        for a, w, s in zip(atoms, weights, support, strict=True)
    ]
    np.testing.assert_allclose(plain, case["expected"], atol=case["atol"])
    np.testing.assert_allclose(torch.stack(fast), case["expected"], atol=case["atol"])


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


def test_the_quantile_loss_matches_the_published_values(reference):
    published = reference["quantile_regression_loss"]
    for case in published["cases"]:
        loss = quantile_loss(**tensors(published["inputs"]), kappa=case["kappa"])
        np.testing.assert_allclose(loss, case["expected"], atol=published["atol"])


def test_sharpe_and_drawdown_match_the_published_values(reference):
    published = reference["performance_metrics"]
    for case in published["cases"]:
        returns, expected = np.array(case["returns"]), case["expected"]
        found = (performance.sharpe(returns, 252), performance.drawdowns(returns).min())
        assert found == pytest.approx(
            (expected["sharpe"], expected["max_drawdown"]), abs=published["atol"]
        )


def test_a_series_that_never_moves_scores_zero():
    assert performance.sharpe(np.zeros(50), 252) == performance.sharpe(np.full(50, 0.1), 252) == 0


def test_the_deflated_sharpe_ratio_matches_the_published_values(reference):
    published = reference["deflated_sharpe_ratio"]
    inputs = published["inputs"]
    for case in published["cases"]:
        found = performance.deflated_sharpe(
            per_bar=inputs["annualised_sharpe"] / inputs["periods_per_year"] ** 0.5,
            bars=inputs["T"],
            skew=inputs["skew"],
            kurtosis=inputs["kurtosis"],
            tries=case["n_trials"],
            variance=inputs["variance_of_annualised_sharpe"] / inputs["periods_per_year"],
        )
        assert found == pytest.approx(case["expected_dsr"], abs=published["atol"])
        assert found == pytest.approx(case["published_dsr"], abs=published["atol_published"])
