import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from tests.support.environments import assert_same_bits, gym_task
from tests.support.markets import assignment
from trials.common.contract import Epoch
from trials.common.objectives import Bounds, Objectives
from trials.gym.environments import gym_shape
from trials.gym.session import Episodes
from trials.rl.export.weights import read_policy
from trials.rl.shortlist import MOST_SAMPLED, Shortlist
from trials.rl.training import train

SCORES = st.integers(0, 6)


def pendulum(folder=None, steps=1_024, **fields):
    task = gym_task("Pendulum-v1", 10).model_copy(update={"eval_episodes": 20})
    jumpy, training = {"learning_rate": 3e-3}, {"steps": steps, "epochs": 8}
    return assignment(task, jumpy, training, "ppo", folder=folder, **{"seed": 2} | fields)


def final_epochs(reports):
    return list({e.epoch: e for r in reports for e in (*r.revised, r.epoch)}.values())


def episodes(work):
    return [each.metrics["episodes"] for each in final_epochs(train(work))]


@given(st.lists(st.tuples(SCORES, SCORES, st.booleans()), min_size=1, max_size=12))
def test_the_best_reported_score_is_a_whole_one_and_its_weights_are_kept(curve):
    shortlist, reported, wholes = Shortlist(Objectives(), []), {}, set()

    def rescore(epoch, weights):
        wholes.add(int(weights))
        return Epoch(epoch=epoch.epoch, score=curve[int(weights)][1])

    for number, (sampled, whole, cheap) in enumerate(curve):
        reported[number] = Epoch(epoch=number, score=whole if cheap else sampled)
        wholes.update([number] * cheap)
        shortlist.add(reported[number], torch.tensor(number), whole=cheap)
        reported |= shortlist.settle(MOST_SAMPLED * (number < len(curve) - 1), rescore)
        best = max(reported.values(), key=lambda each: each.score)
        assert shortlist.entries[0][1] == best.epoch and len(shortlist.entries) <= MOST_SAMPLED + 1
    assert best.epoch in wholes


def test_a_trial_that_samples_is_scored_on_every_episode_and_resumes_exactly(tmp_path):
    whole = list(train(work := pendulum(tmp_path)))
    best = max(epochs := final_epochs(whole), key=lambda each: each.score)
    assert any(each.revised for each in whole) and [e.metrics["episodes"] for e in epochs].count(5)
    shape, saved = gym_shape(work.problem.spec, work.config), tmp_path / whole[-1].checkpoint
    policy = read_policy(saved, "ppo", work.config, shape, work.training.width)
    played = Episodes(work.problem, 20, torch.device("cpu")).returns(policy, range(20))
    assert best.metrics["episodes"] == 20 and best.score == pytest.approx(played.mean())
    resumed = list(train(work.model_copy(update={"attempt": 2}), whole[2].checkpoint))
    assert [(r.epoch, r.revised) for r in resumed] == [(r.epoch, r.revised) for r in whole[3:]]
    assert_same_bits(*(load_file(tmp_path / r[-1].checkpoint) for r in (whole, resumed)))


def test_only_long_episodes_that_do_not_count_are_left_out():
    assert episodes(pendulum(score="last")) == [5] * 7 + [20]
    assert episodes(pendulum(score="mean")) == episodes(pendulum(steps=4_096)) == [20] * 8
    bounded = Objectives(constraints={"worst_return": Bounds(low=-1e3)})
    assert episodes(pendulum(objectives=bounded)) == [20] * 8
