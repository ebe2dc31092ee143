"""How far one rollout may move PPO's policy and its quantile critic."""

import pytest
import torch

from tests.support.markets import assignment
from trials.maths.clipping import (
    ReturnScale,
    clip_quantiles,
    clipped_policy_loss,
    clipped_quantile_loss,
)
from trials.maths.distributions import quantile_loss
from trials.rl.training import Trainer

OLD = torch.tensor([[-10.0, 0, 10], [1, 2, 3]])
NEW = torch.tensor([[-15.0, 0.5, 30], [1, -4, 3.25]])


def clipped(quantiles=NEW, old=OLD, clip_range=1.0, **options):
    return clip_quantiles(quantiles=quantiles, old_quantiles=old, clip_range=clip_range, **options)


def test_each_quantile_is_held_to_its_own_old_value():
    assert clipped().tolist() == [[-11, 0.5, 11], [1, 1, 3.25]]


def test_a_wide_distribution_is_not_collapsed_onto_the_old_mean():
    assert torch.equal(clipped(OLD), OLD)


def test_no_range_gives_the_old_quantiles_and_a_huge_one_the_new():
    assert torch.equal(clipped(clip_range=0), OLD)
    assert torch.equal(clipped(clip_range=1e9), NEW)
    assert torch.equal(clipped(old=None, mode="none"), NEW)


@pytest.mark.parametrize("mode", ["per_quantile", "mean_and_variance"])
def test_rows_do_not_affect_each_other_and_the_shape_is_kept(mode):
    alone = [clipped(NEW[[at]], OLD[[at]], mode=mode) for at in range(2)]
    assert clipped(mode=mode).shape == (2, 3)
    assert torch.equal(clipped(mode=mode), torch.cat(alone))


def test_mean_and_variance_limits_the_mean_and_only_the_growth_of_the_spread():
    found = clipped(
        torch.stack([5 * OLD[0] + 7, OLD[1] / 2]),
        mode="mean_and_variance",
        clip_range=0.5,
        spread_factor=2,
    )
    torch.testing.assert_close(found, torch.tensor([[-19.5, 0.5, 20.5], [1, 1.5, 2]]))


@pytest.mark.parametrize("mode", ["per_quantile", "mean_and_variance"])
def test_clipping_is_in_raw_returns_whatever_the_statistics_then_and_now(mode):
    then, now = ReturnScale(3.0, 0.5), ReturnScale(-20.0, 8.0)
    found = clipped(now.normalised(NEW), then.normalised(OLD), mode=mode, scale=now, old_scale=then)
    torch.testing.assert_close(now.raw(found), clipped(mode=mode))


def test_clipping_without_stored_quantiles_is_an_error_that_says_so():
    with pytest.raises(
        ValueError, match="'per_quantile' needs the quantiles that the rollout stored"
    ):
        clipped(old=None)


def test_the_loss_is_the_larger_one_sample_by_sample():
    given = {"taus": torch.tensor([1, 3, 5]) / 6, "targets": torch.tensor([[0.0], [-4]])}
    free, held = (quantile_loss(quantiles=each, kappa=1, **given) for each in (NEW, clipped()))
    assert free[0] > held[0] and free[1] < held[1]
    found = clipped_quantile_loss(quantiles=NEW, clipped=clipped(), **given)
    assert found.tolist() == [free[0], held[1]]


def test_the_policy_gains_nothing_beyond_the_clip_but_can_always_lose():
    ratios, advantages = torch.tensor([1.5, 1.5, 0.5, 0.5]), torch.tensor([1.0, -1, 1, -1])
    found = clipped_policy_loss(
        log_probs=ratios.log(), old_log_probs=torch.zeros(4), advantages=advantages, clip_range=0.2
    )
    torch.testing.assert_close(found, torch.tensor([-1.2, 1.5, -0.5, 0.8]))


def test_new_statistics_leave_the_critics_raw_outputs_as_they_were(task):
    trainer = Trainer(assignment(task, agent="ppo"))
    agent, probes = trainer.agent, trainer.session.probes
    before = agent.network.raw_quantiles(agent._weights, probes)
    agent._normaliser.observe(torch.tensor([90.0, 110]))
    assert [float(each) for each in agent.network.scale(agent._weights)] == [100, 10]
    torch.testing.assert_close(
        agent.network.raw_quantiles(agent._weights, probes), before, atol=1e-4, rtol=0
    )


def test_impala_acts_with_the_weights_of_policy_lag_updates_ago(task):
    agent = Trainer(assignment(task, {"policy_lag": 3}, agent="impala")).agent
    learnt, acting = [], []
    for done in range(64):
        for step in (agent.decide, agent.remember, *agent.learning(done)):
            step()
        if agent.learning(done):
            learnt.append(agent._weights["actor.output.weight"].clone())
            acting.append(agent._acting["actor.output.weight"].clone())
    assert torch.equal(torch.stack(acting[3:]), torch.stack(learnt[:-3]))
