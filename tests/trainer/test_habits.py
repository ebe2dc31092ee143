"""Environments as they come, and the ways in which their copies are stepped."""

import re

import numpy as np
import psutil
import pytest
import torch

from tests.support.environments import HABITS, assert_same_bits, gym_task, habit
from tests.support.markets import assignment
from trials.common.contract import TrainerError
from trials.gym.parallel import processes_for
from trials.rl.environments import IDLE
from trials.rl.training import Trainer, train

BRIEF = {"steps": 160, "epochs": 2, "envs": 3}
HINDSIGHT = {"hindsight_ratio": 0.5}


@pytest.fixture(autouse=True)
def _two_processes(monkeypatch, request):
    if "slow" not in request.node.name:
        monkeypatch.setattr("trials.gym.parallel._PROCESSES_THAT_WAIT", 2)


def trained(task, agent="ppo", **fields):
    trainer = Trainer(assignment(task, {}, BRIEF, agent, **fields))
    try:
        trainer.train_epoch(1)
        return trainer.agent.tensors() | trainer.measure()[0]
    finally:
        trainer.session.close()


def test_an_environment_that_draws_globally_repeats_and_its_seed_still_matters():
    task = habit("Careless")
    assert task.draws_globally and not task.warnings and not habit("Cue").draws_globally
    first = trained(task)
    np.random.seed(99)
    assert_same_bits(first, trained(task))
    assert not torch.equal(first["returns"], trained(task, seed=2)["returns"])


def test_generators_that_it_made_for_itself_follow_each_episodes_seed():
    task = habit("Hoarder")
    returns = trained(task)["returns"]
    assert len(returns.unique()) == 3 and not task.warnings
    assert torch.equal(returns, trained(task, seed=2)["returns"])
    assert "played differently twice" in habit("Counter").warnings[0]


def test_one_that_no_seed_can_hold_gets_a_warning_and_still_resumes(tmp_path, caplog):
    task = habit("Unseeded")
    assert "Draw from `self.np_random`" in task.warnings[0]
    work = assignment(task, {}, BRIEF, "ppo", folder=tmp_path)
    first, _ = train(work)
    (last,) = train(work.model_copy(update={"attempt": 2}), first.checkpoint)
    assert last.last and "did not repeat its episodes" in caplog.text


def test_the_old_api_and_an_array_reward_give_the_same_trial_as_the_new():
    assert_same_bits(trained(habit("Dated")), trained(habit("Cue")))


@pytest.mark.parametrize("agent", ["rainbow", "ppo"])
def test_an_episode_longer_than_an_epoch_reaches_its_end_and_pays(agent):
    task = habit("Marathon", 50, length=50)
    trainer = Trainer(
        assignment(task, {"rollout_steps": 5}, {"steps": 240, "epochs": 6, "envs": 4}, agent)
    )
    for epoch in range(1, 7):
        trainer.train_epoch(epoch)
        assert (float(trainer.agent.largest_reward()) > 0) == (epoch >= 5)


def test_episodes_that_our_own_limit_cuts_get_a_warning_and_the_users_limit_none():
    assert "task.max_episode_steps" in habit("Marathon", length=10**9).warnings[0]
    repeating = [{"RepeatAction": {"num_repeats": 2}}]
    assert habit("Marathon", None, repeating, length=10**9).warnings
    assert habit("Marathon", None, repeating).spec.max_episode_steps == 2_400
    assert not habit("Marathon", 100).warnings and not gym_task("MountainCar-v0").warnings


def test_the_environment_runs_in_its_folder_and_the_trial_does_not(tmp_path, monkeypatch):
    (tmp_path / "wage.txt").write_text("2.5")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        task = habit("Reader").model_copy(update={"folder": tmp_path})
    assert trained(task)["returns"].tolist() == [20] * 3
    assert not (tmp_path.cwd() / "wage.txt").exists()


def brittle(**settings):
    task = habit("Brittle", after=10**6)
    spec = task.spec.model_copy(update={"arguments": {"after": 3, **settings}})
    return task.model_copy(update={"spec": spec})


@pytest.mark.parametrize("stepping", ["serial", "parallel"])
def test_an_error_in_training_names_the_users_line(stepping):
    line = HABITS.read_text().partition("# The line to blame")[0].count("\n") + 1
    with pytest.raises(ZeroDivisionError, match=re.escape(f"at habits.py, line {line}")):
        trained(brittle().model_copy(update={"stepping": stepping}))


def test_a_stepping_process_that_dies_ends_the_trial_and_leaves_none_behind():
    before = set(psutil.Process().children())
    with pytest.raises(TrainerError, match=r"the environment .* 3"):
        trained(brittle(exits=True).model_copy(update={"stepping": "parallel"}))
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(("name", "agent"), [("Careless", "ppo"), ("Doors", "rainbow")])
def test_stepping_in_parallel_changes_no_result(name, agent):
    serial, parallel = (habit(name, stepping=each) for each in ("serial", "parallel"))
    serial = serial.model_copy(update={"draws_globally": False})  # As if the probe had missed it.
    assert_same_bits(trained(serial, agent), trained(parallel, agent))


def test_only_a_slow_environment_is_given_processes():
    waiting, quick = habit("Sleepy", 8), habit("Cue")
    working = waiting.model_copy(update={"step_waits": False})
    found = [
        processes_for(task, 6, cores) for task in (quick, waiting, working) for cores in (1, 4)
    ]
    assert found == [1, 1, 6, 6, 1, 4]


def test_a_vectorised_form_is_used_and_its_resets_are_no_transitions():
    task = gym_task("CartPole-v1", max_episode_steps=15)
    envs = Trainer(assignment(task, training={"envs": 8, "steps": 1_600})).envs
    envs.begin_epoch(1)
    rounds = []
    for actions in torch.randint(2, (100, 8), generator=torch.manual_seed(0)):
        envs.advance(actions, last=False)
        rounds.append(torch.stack(envs.step(actions)[1:]))
    rewards, terminated, continues = torch.stack(rounds, dim=1)
    idle = continues == IDLE
    assert torch.equal(idle[1:], continues[:-1] == 0) and torch.equal(rewards == 0, idle)
    assert set(terminated[continues == 0].tolist()) == {0, 1}


@pytest.mark.parametrize(
    ("env", "params"), [("habits:Cue-v0", {}), ("bit_flip:BitFlip-v0", HINDSIGHT)]
)
def test_sharing_one_copy_between_training_and_scoring_changes_no_result(env, params):
    def scores(one_copy):
        task = gym_task(env).model_copy(update={"one_copy": one_copy})
        work = assignment(task, params, {"steps": 150, "epochs": 3, "envs": 1}, "rainbow")
        return [report.epoch for report in train(work)]

    assert scores(True) == scores(False)
