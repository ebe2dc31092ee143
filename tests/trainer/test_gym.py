import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from safetensors.torch import load_file

from tests.support.environments import assert_same_bits, gym_task
from tests.support.markets import assignment
from trials.common.errors import InputError
from trials.gym.observation_spaces import pieces
from trials.gym.observations import States, flatten
from trials.rl.training import Trainer, train

pytestmark = pytest.mark.filterwarnings("ignore:.*share an object")


def test_our_transitions_are_those_of_the_environment_played_by_hand():
    task = gym_task("CartPole-v1", max_episode_steps=20, stepping="serial")
    ours, states = Trainer(assignment(task, training={"envs": 1})).envs, States(task.spec)
    ours.begin_epoch(7)
    theirs, endings, ended = gymnasium.make("CartPole-v1", max_episode_steps=20), set(), True
    for action in torch.randint(2, (300, 1), generator=torch.Generator().manual_seed(0)):
        if ended:
            seen, _ = theirs.reset(seed=int(ours.tensors()["lanes.seeds"]))
        np.testing.assert_array_equal(ours.state, states([seen]))
        ours.advance(action, last=False)
        outcome = ours.step(action)
        seen, reward, terminated, truncated, _ = theirs.step(int(action))
        ended = terminated or truncated
        np.testing.assert_array_equal(outcome.next_state, states([seen]))
        assert [float(each) for each in outcome[1:]] == [reward, terminated, not ended]
        endings.add((terminated, truncated))
    assert {(True, False), (False, True)} <= endings


@pytest.mark.parametrize("agent", ["rainbow", "ppo", "impala"])
@pytest.mark.parametrize(("ends", "value"), [(True, 1), (False, 2)])
@pytest.mark.parametrize("env", ["Treadmill-v0", "Treadmills-v0"])
def test_truncation_bootstraps_and_termination_does_not(agent, ends, value, env):
    """The vectorised form spends every other step on a reset, which pays nothing."""
    task = gym_task(env, max_episode_steps=1, ends=ends)
    assert (task.vector_arguments is None) == (env == "Treadmill-v0")
    params = {
        "gamma": 0.5,
        "learning_rate": 0.01,
        "tau": 0.3,
        "curiosity_weight": 0,
        "rollout_steps": 2,
    }
    trainer = Trainer(
        assignment(task, params, {"steps": 2_400, "epochs": 1, "steps_per_update": 8}, agent)
    )
    trainer.train_epoch(1)
    assert float(trainer.measure()[1]["values"].mean()) == pytest.approx(value, abs=0.15)


def test_observations_are_flattened_as_gymnasium_does():
    space = spaces.Dict(
        box=spaces.Box(-1, 1, (2, 3)),
        pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
        several=spaces.MultiDiscrete([2, 4], start=[0, 10]),
        seed=0,
    )
    samples = [space.sample() for _ in range(20)]
    ours = flatten([part for part, _ in pieces(space)], samples)
    np.testing.assert_array_equal(ours, [spaces.flatten(space, each) for each in samples])


@pytest.mark.parametrize(
    ("env", "kwargs", "words"),
    [
        ("Treadmill-v0", {"observation_space": spaces.Box(0, 1, (2,))}, "does not always fit"),
        ("habits:Lamp-v0", {"shape": (500, 500, 3)}, "750,000 values.*ResizeObservation"),
        ("CartPole-v1", {"wrappers": ["RecordVideo"]}, "which a study may not use"),
        ("CartPole-v1", {"wrappers": ["FrameStack"]}, "Did you mean 'FrameStackObservation'"),
        ("CartPole-v1", {"wrappers": ["GrayscaleObservation"]}, r"wrappers\[0\].* does not fit"),
        (
            "Treadmill-v0",
            {"observation_space": spaces.Dict(note=spaces.Text(5))},
            "'note'.* is Text",
        ),
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
    ],
)
def test_what_the_agents_cannot_take_is_refused_by_name(env, kwargs, words):
    with pytest.raises(InputError, match=words):
        gym_task(env, **kwargs)


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("bit_flip:BitFlip-v0", "rainbow"),
        ("FrozenLake-v1", "ppo"),
        ("Blackjack-v1", "impala"),
        ("CartPole-v1", "rainbow"),
        ("habits:Marathon-v0", "ppo"),
        ("habits:Careless-v0", "impala"),
        ("habits:Doors-v0", "rainbow"),
        ("habits:Lamp-v0", "rainbow"),
        ("Pendulum-v1", "ppo"),
    ],
)
def test_a_resumed_trial_repeats_an_unbroken_one(tmp_path, caplog, env, agent):
    task = gym_task(env, 60).model_copy(update={"eval_episodes": 1})
    work = assignment(task, {}, {"epochs": 3}, agent, folder=tmp_path)
    whole = list(train(work))
    resumed = list(train(work.model_copy(update={"attempt": 2}), whole[0].checkpoint))
    assert [report.epoch for report in resumed] == [report.epoch for report in whole[1:]]
    assert_same_bits(*(load_file(tmp_path / r[-1].checkpoint) for r in (whole, resumed)))
    assert "did not repeat" not in caplog.text


def test_a_relabelled_step_is_true_of_its_new_goal():
    task = gym_task("bit_flip:BitFlip-v0", bits=5)
    trainer = Trainer(assignment(task))
    trainer.train_epoch(1)
    held = trainer.envs.tensors()
    rows = held["pool"][: held["pooled"]]
    before, after = ((each.view(-1, 3, 5) > 0) for each in (rows[:, :15], rows[:, 15:30]))
    action, reward, terminated = rows[:, 30:].T
    achieved, desired = 0, 1  # Gymnasium sorts a dictionary's keys.
    flipped = torch.nn.functional.one_hot(action.long(), 5).bool()
    assert torch.equal(before[:, achieved] ^ after[:, achieved], flipped)
    assert torch.equal(before[:, desired], after[:, desired])
    reached = (after[:, achieved] == after[:, desired]).all(1).float()
    assert torch.equal(terminated, reached) and torch.equal(reward, reached - 1)
    assert 0.3 < reached.mean() < 0.9


def test_hindsight_solves_a_task_that_plain_replay_does_not_in_that_time():
    task = gym_task("bit_flip:BitFlip-v0", bits=8).model_copy(update={"eval_episodes": 30})
    params = {
        "gamma": 0.9,
        "curiosity_weight": 0,
        "batch_size": 64,
        "dueling_hidden_dim": 64,
        "learning_rate": 3e-3,
    }
    training = {"steps": 6_000, "epochs": 1, "steps_per_update": 4, "width": 64}
    (with_it,), (without,) = (
        train(assignment(task, params | {"hindsight_ratio": ratio}, training))
        for ratio in (0.75, 0)
    )
    assert with_it.epoch.score > -4.5 > -6.5 > without.epoch.score  # The best is about -3.
