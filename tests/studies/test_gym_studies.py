"""Gymnasium tasks and the other agents, as a user meets them."""

import shutil
import statistics

import gymnasium
import pytest

import hpo
from hpo.service.planning import draft_study
from tests.support.environments import EXAMPLES
from tests.support.product import market_study
from tests.support.spellings import rows_of, sample, text_of
from trials.gym.final_test import FIRST_TEST_SEED


def gym_study(env="CartPole-v1", task=None, **keys):
    return {
        "name": "gym",
        "task": {"kind": "gym", "env": env, "eval_episodes": 2, **(task or {})},
        "budget": {"trials": 2},
        "training": {"steps": 600, "epochs": 2, "width": 16},
        "finalists": {"count": 1, "seeds": 2},
        **keys,
    }


def test_the_exported_policy_earns_the_reported_return_on_seeds_that_search_never_saw(workspace):
    study, _ = workspace.run(gym_study(agent="ppo"), workers=1)
    workspace.hpo("export", "gym", "-o", "policy")
    policy, env, returns = (
        hpo.load_policy(workspace.folder / "policy"),
        gymnasium.make("CartPole-v1"),
        [],
    )
    for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + 10):
        (seen, _), ends = env.reset(seed=seed), [False]
        returns.append(0)
        while not any(ends):
            seen, reward, *ends, _ = env.step(policy.act(seen))
            returns[-1] += reward
    result = study.result
    assert (result.verdict, result.test.episodes) == (None, 10)
    assert result.test.low <= result.test.score == statistics.fmean(returns)
    assert "on unseen episodes" in workspace.local().report("gym")
    assert "load_policy" in workspace.hpo("predict", "policy", "bars.csv", status=2).stderr
    with pytest.raises(hpo.InputError, match="does not fit CartPole-v1"):
        policy.act([1, 2])


def test_revised_scores_are_stored_and_replayed(workspace):
    task, training = {"eval_episodes": 20, "max_episode_steps": 10}, {"steps": 1_024, "epochs": 8}
    keys = {"budget": {"trials": 1}, "finalists": {"count": 0}, "training": training}
    spec = gym_study("Pendulum-v1", task, agent="ppo", objectives={"score": "minimize"}, **keys)
    _, (trial,) = workspace.run(spec, workers=1)
    best = min(trial.epochs, key=lambda each: each.score)  # An early one, since the agent learns.
    played = [each.metrics["episodes"] for each in trial.epochs]
    assert (best.score, best.metrics["episodes"]) == (trial.score, 20)
    assert played[0] == 20 and '"episodes":5' in workspace.hpo("logs", "gym", 0).stdout
    (workspace.folder / "replay.yaml").write_text(
        workspace.hpo("trials", "gym", "--config", 0).stdout
    )
    replayed = workspace.json("train", "replay.yaml")["epochs"]
    assert [each["score"] for each in replayed] == [each.score for each in trial.epochs]


def test_a_users_own_environment_may_print_and_its_trials_can_be_replayed(workspace):
    shutil.copy(EXAMPLES / "bit_flip.py", own := workspace.folder / "mine.py")
    own.write_text(own.read_text() + "print('loading')\n")
    spec = gym_study("mine:BitFlip-v0", {"kwargs": {"bits": 3}}, budget={"trials": 1})
    study, (trial,) = workspace.run(spec, workers=1)
    assert study.result.test.success_rate is not None and trial.params["hindsight_ratio"] > 0
    (elsewhere := workspace.folder / "elsewhere").mkdir()
    (elsewhere / "replay.yaml").write_text(workspace.hpo("trials", "gym", "--config", 0).stdout)
    assert workspace.json("train", "elsewhere/replay.yaml")["score"] == trial.score


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (gym_study("Pendulum-v1"), "'Pendulum-v1' are continuous. Set agent to ppo or impala"),
        (gym_study("absent:Env-v0"), "No module named 'absent'"),
        (gym_study(task={"kwargs": {"colour": 1}}), "colour.*task.kwargs"),
        (gym_study(space={"kelly_floor": 0.5}), "space.kelly_floor .* only on a market"),
        (
            gym_study(space={"hindsight_ratio": 0.5}),
            "only on a market or an environment with goals",
        ),
        (gym_study(agent="ppo", space={"use_per": True}), "not a dimension of ppo"),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_it_starts(workspace, spec, words):
    with pytest.raises(hpo.InputError, match=words):
        draft_study(spec, workspace.context(), workspace.folder)


def test_a_request_may_use_only_what_the_operator_allows(workspace):
    def requested(env, **task):
        return draft_study(gym_study(env, task), workspace.context(), None).plan.task.spec.env

    (workspace.folder / "mine.py").write_text("raise SystemExit")
    assert requested("CartPole-v1") == "CartPole-v1"
    for env, task in (("mine:Env-v0", {}), ("CartPole-v1", {"cwd": "."})):
        with pytest.raises(hpo.InputError, match="request"):
            requested(env, **task)
    workspace.configure(environments=["Acrobot-v1"])
    with pytest.raises(hpo.InputError, match="Use one of: Acrobot-v1"):
        requested("CartPole-v1")


def test_gym_tasks_have_ranges_and_defaults_of_their_own(workspace):
    market, gym = (
        {d["name"]: d for d in workspace.json("space", *flags)} for flags in ([], ["--task", "gym"])
    )
    assert (
        gym["learning_rate"]["high"] > market["learning_rate"]["high"] and "kelly_floor" not in gym
    )
    assert (
        draft_study(
            gym_study(), workspace.context(), workspace.folder
        ).plan.training.steps_per_update
        == 4
    )


def test_impala_trades_and_its_policy_keeps_the_settings_that_read_the_file(workspace):
    rows = rows_of(sample(400, step="5min"), lambda t: f"{t:%d/%m/%Y %H:%M}")
    both = [[*rows[0], "Ticker"], *([*row, name] for row in rows[1:] for name in "AB")]
    (workspace.folder / "odd.csv").write_text(text_of(both, ";"))
    flags = (
        "--date-format",
        "%d/%m/%Y",
        "--timezone",
        "Asia/Tokyo",
        "--symbol",
        "B",
        "--column",
        "close=High",
    )
    assert "task.symbol" in workspace.hpo("data", "check", "odd.csv", status=2).stderr
    checked = workspace.json("data", "check", "odd.csv", *flags)
    assert (checked["first"], checked["columns"]["close"]) == ("2021-03-04T15:00:00Z", "High")

    settings = {
        "date_format": "%d/%m/%Y",
        "timezone": "Asia/Tokyo",
        "symbol": "B",
        "columns": {"close": "High"},
    }
    study, _ = workspace.run(
        market_study(data="odd.csv", task=settings, agent="impala", space={}, budget={"trials": 1}),
        workers=1,
    )
    assert study.data.segments["test"].model_dump() == checked["segments"]["test"]
    workspace.hpo("export", "tiny", "-o", "policy")
    predicted = hpo.load_policy(workspace.folder / "policy").predict(
        workspace.folder / "odd.csv", start=study.result.test.start
    )
    assert predicted.sharpe == pytest.approx(study.result.test.score)
