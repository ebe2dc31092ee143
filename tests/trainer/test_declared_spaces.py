"""Environments whose declared spaces, or whose copies, are not what they seem."""

import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from scipy import stats

from tests.support.environments import gym_task, habit
from trials.common.errors import InputError
from trials.gym.actions import Actions, action_spec, scaling
from trials.gym.environments import observed
from trials.gym.final_test import over_seeds
from trials.gym.making import make
from trials.gym.observations import States
from trials.gym.policy import traced_inputs


def test_a_wide_range_of_actions_is_scaled_and_only_no_bound_is_not():
    spec = habit("Budget").spec
    actions = Actions(spec)(np.float32([[-1, -1], [0.5, 3]]))
    assert np.array(actions).tolist() == [[0, -1], [3.75e8, 3]]
    for kind in (np.finfo(np.float32), np.finfo(np.float64), np.iinfo(np.int32)):
        unbounded = spaces.Box(0, kind.max, (1,), kind.dtype)
        assert scaling(action_spec(unbounded)["vector"]) == (0, 1)


@pytest.mark.parametrize(
    "declared",
    [
        {},
        {"dtype": "uint8"},
        {"high": 1, "levels": (60, 200)},
        {"high": 1, "levels": (-0.8, -0.2)},
        {"high": 1, "levels": (1e-5, 4e-5)},
        {"channels": (1, 500, 1e-3)},
    ],
    ids=str,
)
def test_a_picture_is_seen_whatever_bounds_it_declares(declared):
    spec = habit("Dim", **declared).spec
    picture = make(spec).reset(seed=0)[0]
    inputs = observed(spec, torch.from_numpy(States(spec)([picture])))
    torch.testing.assert_close(traced_inputs(spec, [torch.from_numpy(picture[None])]), inputs)
    for given, own in zip(inputs.reshape(64, -1).T, picture.reshape(64, -1).T, strict=True):
        assert given[own.argmax()] - given[own.argmin()] > 0.05


def test_a_part_that_no_agent_can_take_is_refused_with_a_line_that_works():
    with pytest.raises(InputError, match="mission") as raised:
        habit("Mission")
    advised = yaml.safe_load(str(raised.value).partition("under task: ")[2])
    assert gym_task("habits:Mission-v0", **advised).spec.inputs == 2


def test_the_interval_of_the_seeds_mean_covers_the_luck_of_seeds_and_of_episodes():
    seeds, rng = np.array([400.0, 409, 472]), np.random.default_rng(0)
    found = over_seeds(seeds[:, None] + np.zeros(100))
    student = stats.ttest_1samp(seeds, 0).confidence_interval(0.9)
    assert (found["mean"], found["mean_low"], found["mean_high"]) == pytest.approx((427, *student))
    assert over_seeds(np.ones((1, 5))) == {"mean": 1, "mean_low": None, "mean_high": None}
    for seed_spread in (0, 1):
        draws = (rng.normal(0, seed_spread, (3, 1)) + rng.normal(0, 3, 100) for _ in range(1_000))
        covered = np.mean([e["mean_low"] < 0 < e["mean_high"] for e in map(over_seeds, draws)])
        assert 0.87 < covered < 0.97


def test_an_episode_that_ends_by_itself_is_not_cut_before_it_pays():
    task = habit("Marathon", length=3_000)
    assert (task.spec.max_episode_steps, task.warnings) == (6_000, ())
    assert gym_task("Treadmill-v0").spec.max_episode_steps == 1_000


def test_each_bound_of_a_whole_amount_is_judged_alone():
    def scaled(low, high):
        return scaling(action_spec(spaces.Box(low, high, (1,), np.int32))["vector"])

    assert (scaled(1, np.inf), scaled(-(2**30), 2**30)) == ((1, 1), (0, 2**30))


def test_true_bounds_are_kept_where_random_play_saw_only_a_dark_start():
    (picture,) = habit("Dim", high=1, levels=(0, 0.03)).spec.image.pictures
    assert (picture.low, picture.gain) == (0, 255)
