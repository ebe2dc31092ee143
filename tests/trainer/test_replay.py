import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trials.rl.replay import Horizons, PrioritisedSampler, Ring, SumTree, UniformSampler

CPU, ENVS = torch.device("cpu"), 3


@given(seed=st.integers(0, 999), capacity=st.integers(1, 3_000))
def test_the_sum_tree_finds_what_a_plain_running_sum_does(seed, capacity):
    rng, tree, plain = np.random.default_rng(seed), SumTree(capacity, CPU), np.zeros(capacity)
    for _ in range(5):
        indices = rng.permutation(capacity)[:40]
        plain[indices] = rng.integers(0, 9, len(indices))
        plain[indices[0]] += 1
        tree.set(torch.tensor(indices), torch.tensor(plain[indices], dtype=torch.float32))
        shares = np.r_[0, 1 - 2**-24, rng.random(30)].astype(np.float32)
        expected = np.searchsorted(plain.cumsum(), shares.astype(float) * plain.sum(), side="right")
        assert tree.find(torch.tensor(shares)).tolist() == expected.tolist()


def filled(n_steps, steps, make_sampler=lambda ring: UniformSampler(ring, 64)):
    """A state is its step's number and its environment's; it yields after each step."""
    ring = Ring(capacity=8 * ENVS, envs=ENVS, n_steps=n_steps, state_size=2, heads=1, device=CPU)
    sampler, rng, record = make_sampler(ring), np.random.default_rng(0), []
    for step in range(steps):
        state = torch.tensor([[step, env] for env in range(ENVS)], dtype=torch.float32)
        ending = torch.tensor(rng.choice(3, ENVS, p=[0.7, 0.15, 0.15]))
        record.append(
            (torch.tensor(rng.normal(size=ENVS)).float(), 1.0 * (ending == 1), 1.0 * (ending == 0))
        )
        sampler.added(
            ring.add(state, state + 0.5, torch.zeros(ENVS), *record[-1], torch.ones(ENVS))
        )
        if step >= n_steps - 1:
            yield step, ring, sampler, record


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize(
    "make", [lambda r: UniformSampler(r, 600), lambda r: PrioritisedSampler(r, 600, 0.6)]
)
def test_samplers_draw_every_whole_window_and_no_other(n_steps, make):
    generator = torch.Generator().manual_seed(0)
    for step, ring, sampler, _ in filled(n_steps, 20, make):
        states = ring.windows(sampler.sample(generator, torch.tensor(1.0))[0]).state
        assert (states.diff(dim=0) == torch.tensor([1, 0])).all()
        whole = range(max(0, step - 7), step - n_steps + 2)
        assert {tuple(s) for s in states[0].tolist()} == {
            (t, env) for t in whole for env in range(ENVS)
        }


def test_priorities_set_the_odds_and_the_weights_undo_them():
    *_, (_, _, sampler, _) = filled(1, 1, lambda ring: PrioritisedSampler(ring, 30_000, 0.5))
    sampler.learnt(torch.arange(3), torch.tensor([[1.0, -4.0, 25.0]]))
    rows, weights = sampler.sample(torch.Generator().manual_seed(0), torch.tensor(1.0))
    np.testing.assert_allclose(rows.bincount() / 30_000, [1 / 8, 2 / 8, 5 / 8], atol=0.01)
    np.testing.assert_allclose(weights, torch.tensor([1, 1 / 2, 1 / 5])[rows], atol=1e-3)


@pytest.mark.parametrize(("n_steps", "mixing"), [(1, 1.0), (3, 1.0), (4, 0.6)])
def test_the_mixed_target_equals_the_recursive_lambda_return(n_steps, mixing):
    *_, (_, ring, sampler, record) = filled(n_steps, 20)
    windows = ring.windows(sampler.sample(torch.Generator().manual_seed(0), torch.tensor(1.0))[0])
    horizons = Horizons(n_steps=n_steps, gamma=0.9, mixing=mixing, device=CPU)
    ahead = horizons(windows)
    targets = ahead.reward + ahead.discount * ahead.next_state[..., :1].sin()

    def plain(step, env, left):
        reward, terminated, continues = (float(field[env]) for field in record[step])
        value = 0 if terminated else np.sin(step + 0.5)
        if continues and left > 1:
            value = (1 - mixing) * value + mixing * plain(step + 1, env, left - 1)
        return reward + 0.9 * value

    expected = [plain(int(step), int(env), n_steps) for step, env in windows.state[0]]
    np.testing.assert_allclose(
        (targets * horizons.mixture[0]).sum(0).flatten(), expected, atol=1e-5
    )


def test_priorities_do_not_depend_on_the_order_in_which_their_writes_land(monkeypatch):
    """A GPU keeps any one of the writes to a repeated index, and the CPU keeps the last."""
    *_, (_, _, sampler, _) = filled(1, 8, lambda ring: PrioritisedSampler(ring, 6, 1.0))
    tree, write = sampler._tree, sampler._tree.set
    monkeypatch.setattr(tree, "set", lambda rows, values: write(rows.flip(0), values.flip(0)))
    for errors in ([9.0, 8, 7, 6, 5], [1.0, 2, 3, 4, 5]):
        sampler.learnt(torch.tensor([4, 2, 4, 4, 2]), torch.tensor([errors]))
        assert tree.leaves[[4, 2]].tolist() == pytest.approx(errors[3:], abs=0.01)
