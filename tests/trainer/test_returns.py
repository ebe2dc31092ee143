"""GAE and V-trace, against published values and a plain recursion."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import published
from trials.maths.returns import Truncation, gae, vtrace


def column(*values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


FOUR = {
    "rewards": column(1, 0, -1, 2),
    "values": column(0.5, 0.6, 0.7, 0.8),
    "behaviour_log_probs": column(-0.5, -1, -0.7, -0.2),
    "target_log_probs": column(-0.2, -1.5, -0.4, -0.6),
    "terminated": column(0, 0, 0, 0),
    "bootstrap": column(0.9)[0],
    "gamma": 0.99,
}
THREE = {
    **FOUR,
    "rewards": column(1, 0.5, -0.5),
    "values": column(0.4, 0.6, 0.8),
    "behaviour_log_probs": column(-0.5, -1, -0.7),
    "target_log_probs": column(-0.2, -1.5, -0.4),
    "terminated": column(0, 1, 0),
}


@pytest.mark.parametrize(
    ("inputs", "targets", "advantages"),
    [
        (
            FOUR,
            (1.9349601974, 0.9444042398, 1.1796228241, 2.2016392163),
            (1.4349601974, 0.3444042398, 0.4796228241, 1.4016392163),
        ),
        (
            FOUR | {"rho_bar": 0.5, "c_bar": 1.5},
            (1.8659718836, 1.2128376703, 1.6431646095, 1.8455),
            (0.8503546468, 0.5133664817, 0.0635225, 1.0455),
        ),
        (THREE, (1.5339534647, 0.5393469340, 0.391), (1.1339534647, -0.0606530660, -0.409)),
    ],
)
def test_vtrace_gives_the_reference_vectors(inputs, targets, advantages):
    expected = (column(*targets), column(*advantages))
    torch.testing.assert_close(tuple(vtrace(**inputs)), expected, atol=1e-9, rtol=0)


def time_first(inputs):
    return {name: torch.tensor(values).transpose(0, 1) for name, values in inputs.items()}


def test_vtrace_gives_rlaxs_values():
    given = time_first(published.VTRACE)
    behaviour, target = (
        given[name].log_softmax(2).gather(2, given["actions"][..., None]).squeeze(2)
        for name in ("behaviour_logits", "target_logits")
    )
    found = vtrace(
        rewards=given["rewards"],
        values=given["values"],
        bootstrap=torch.tensor(published.VTRACE_BOOTSTRAP),
        terminated=torch.zeros(4, 2),
        behaviour_log_probs=behaviour,
        target_log_probs=target,
        gamma=given["discounts"],
    )
    ours = torch.stack([found.targets - given["values"], found.advantages]).mT
    expected = torch.tensor([published.VTRACE_ERRORS, published.VTRACE_ADVANTAGES])
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)


def test_gae_gives_rlaxs_values():
    given = time_first(published.GAE)
    for lam, expected in published.GAE_ADVANTAGES.items():
        found = gae(
            rewards=given["rewards"],
            values=given["values"][:-1],
            bootstrap=given["values"][-1],
            terminated=torch.zeros(5, 2),
            gamma=given["discounts"],
            lam=lam,
        )
        torch.testing.assert_close(found.advantages.T, torch.tensor(expected), atol=1e-3, rtol=0)


@given(seed=st.integers(0, 999), steps=st.integers(0, 9), last_terminal=st.booleans())
def test_on_policy_both_give_each_episodes_own_return(seed, steps, last_terminal):
    torch.manual_seed(seed)
    rewards, values, reached, logs = torch.randn(4, steps, 3, dtype=torch.float64)
    terminated, truncated = torch.rand(2, steps, 3) < 0.25
    terminated[-1:] = last_terminal
    bootstrap = torch.randn(3, dtype=torch.float64)
    expected, following = torch.zeros_like(rewards), bootstrap
    for step in reversed(range(steps)):
        following = torch.where(truncated[step], reached[step], following) * ~terminated[step]
        expected[step] = following = rewards[step] + 0.9 * following
    rollout = {
        "rewards": rewards,
        "values": values,
        "bootstrap": bootstrap,
        "terminated": terminated,
        "truncation": Truncation(truncated, reached),
        "gamma": 0.9,
    }
    for found in (
        gae(**rollout, lam=1),
        vtrace(**rollout, behaviour_log_probs=logs, target_log_probs=logs),
    ):
        torch.testing.assert_close(tuple(found), (expected, expected - values))


@pytest.mark.parametrize("name", [name for name in FOUR if name != "gamma"])
def test_another_shape_is_refused_by_name(name):
    with pytest.raises(ValueError, match=f"^{name} has the shape"):
        vtrace(**FOUR | {name: FOUR[name].squeeze(-1)})
