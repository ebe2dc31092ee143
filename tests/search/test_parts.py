"""Trials of several runs, on the simulated back end."""

import random
import statistics

import pytest

from benchmarks.simulation import Simulation, simulated_plan
from hpo.controller.budget import Budget
from hpo.storage.study import Study
from tests.support.runs import LINE, simulation
from trials.common.contract import Epoch

SUITE = [{"env": "CartPole-v1", "name": name, "references": [0, 1]} for name in "abcd"]


def noisy(work):
    luck = random.Random(work.seed).gauss(0, 0.3)
    return (Epoch(epoch=n, score=work.params["x"] + luck) for n in range(1, 5))


def seeded(**keys):
    return simulation(noisy, 30, training={"epochs": 4, "seeds": 4}, **keys)


def test_further_seeds_go_only_to_trials_that_stay_in_the_running():
    trials = (done := seeded().run()).trials
    assert {0, 4} < {len(each.scored_parts) for each in trials} <= {0, 1, 2, 4}
    assert len({run.seed for run in (*trials, *done.runs("part"))}) == 30 + len(done.runs("part"))
    for trial in trials:
        assert (trial.state == "complete") == (len(trial.scored_parts) == 4)
        if trial.scored_parts:
            assert trial.score == statistics.mean(part.score for part in trial.scored_parts)
    assert done.study.progress.leader.best.params["x"] > 0.7
    assert seeded(search={"pruner": "none"}).run().epochs == 30 * 4 * 4 > 1.3 * done.epochs


def test_restarts_change_nothing():
    def outcome(done):
        return [(each.params, each.state, each.score) for each in done.trials]

    broken = seeded(resumes=True)
    while broken.active:
        broken.run(until=lambda begun=broken.epochs: broken.epochs > begun + 6)
    assert outcome(broken) == outcome(seeded(resumes=True).run())


@pytest.mark.parametrize("slow", [None, "c"])
def test_a_suite_begins_with_the_environment_that_tells_most_for_its_cost(slow):
    def trainer(work):
        spread = {"a": 0, "b": 0.3, "c": 1, "d": 0.1}["abcd"[int(work.problem.copy_name[-6])]]
        score = spread * random.Random(work.source).random()
        return (Epoch(epoch=n, score=score, metrics={"return": score}) for n in (1, 2))

    envs = [each | {"steps": 10**6} if each["name"] == slow else each for each in SUITE]
    keys = {"budget": {"trials": 16}, "finalists": {"count": 0}, "training": {"epochs": 2}}
    done = Simulation(trainer, task={"kind": "gym", "env": envs}, agent="ppo", **keys).run()
    orders = ["".join(part.name for part in each.parts) for each in done.trials]
    assert (orders[0], orders[-1]) == (("abdc", "bdca") if slow else ("abcd", "cbda"))
    dropped = [each for each in done.trials if each.reason == "outperformed"]
    assert dropped and all(len(each.scored_parts) < 4 for each in dropped)


def test_trials_that_all_solve_an_environment_are_not_told_apart_by_it():
    def trainer(work):
        score = 1 - work.source / 1_000
        return (Epoch(epoch=n, score=score, metrics={"return": score}) for n in (1, 2))

    keys = {"budget": {"trials": 8}, "finalists": {"count": 0}, "training": {"epochs": 2}}
    done = Simulation(trainer, task={"kind": "gym", "env": SUITE}, agent="ppo", **keys).run()
    assert done.study.progress.counts.complete == 8


@pytest.mark.parametrize(("members", "reruns"), [([], 0), ([90, 10], 0), ([30, 30, 40], 1)])
def test_a_rerun_fits_if_its_environments_can_train_side_by_side(members, reruns):
    study = Study("timed", {}, simulated_plan(agent="none", space=LINE, budget={"time": 60}), "")
    study.progress.member_seconds = members
    assert Budget(study, [], workers=lambda: 2, now=float).room.runs(100) == reruns


def test_a_slow_environment_that_comes_first_makes_no_trial_seem_too_slow():
    def is_slow(work):
        return work.problem.copy_name == "environment-3.json"

    def trainer(work):
        score = random.Random(work.source).random() * is_slow(work)
        return (Epoch(epoch=n, score=score, metrics={"return": score}) for n in range(1, 6))

    keys = {"budget": {"time": 560, "trials": 99}, "finalists": {"count": 0}, "agent": "ppo"}
    keys |= {"task": {"kind": "gym", "env": SUITE}, "training": {"epochs": 5}}
    trials = (
        Simulation(trainer, seconds=lambda work: 10 if is_slow(work) else 0.1, **keys).run().trials
    )
    assert trials[-1].env == 3 and "too_slow" not in {each.reason for each in trials}


@pytest.mark.parametrize(("step_seconds", "counts"), [(0.0009, False), (0.002, True)])
def test_only_a_plainly_slow_step_bears_on_the_order_of_environments(step_seconds, counts):
    task = {"kind": "gym", "env": "CartPole-v1"}  # Scoring takes far more steps than training.
    plan = simulated_plan(task=task, agent="ppo", training={"steps": 512, "epochs": 2})
    fast, slow = (
        plan.changed(task=plan.task.model_copy(update={"step_seconds": each})).member_costs
        for each in (1e-6, step_seconds)
    )
    assert (slow > fast) == counts
