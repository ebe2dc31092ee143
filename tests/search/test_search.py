import math
import random
import statistics
from collections import Counter

import pytest

from benchmarks.simulation import Simulation, simulated_plan
from hpo.schemas.run import Ending, Trial
from hpo.search.cost import CostModel, Costs
from hpo.search.finalists import choose_winner, plan_reruns
from hpo.search.history import ELITE, RECENT
from hpo.search.importances import importances
from hpo.search.ranking import sampler_rank
from hpo.search.search import Search
from hpo.service.warm_start import inherit
from tests.support.markets import RAINBOW
from trials.common.contract import Epoch

SPACE = {
    "x": {"low": 0.0, "high": 1.0},
    "kind": {"choices": ["a", "b", "c"]},
    "depth": {"low": 1, "high": 9, "active_when": {"kind": ["b"]}},
}


def bowl(trial):
    level = -((trial.params["x"] - 0.8) ** 2) + 0.01 * (trial.params["kind"] == "a")
    return (Epoch(epoch=epoch, score=level - 1 / epoch) for epoch in range(1, 9))


def plan_of(trials=40, space=SPACE, **keys):
    return simulated_plan(agent="none", space=space, budget={"trials": trials}, **keys)


def ended(number, scores, reason=None, **fields):
    trial = Trial(number, {"x": number}, 0, **fields)
    for epoch, score in enumerate(scores, 1):
        trial.record(Epoch(epoch=epoch, score=score or 0, active=score is not None), "best", 1)
    trial.end(Ending(reason, "why"))
    return trial


def test_the_first_trial_is_the_defaults():
    simulation = Simulation(simulated_plan(), bowl)
    assert simulation.search.ask().params == RAINBOW.configure()


@pytest.mark.parametrize(
    ("sampler", "pruner"), [("auto", "auto"), ("tpe", "asha"), ("gp", "median"), ("random", "none")]
)
def test_each_sampler_and_pruner_finds_the_bowls_bottom(sampler, pruner):
    done = Simulation(
        plan_of(16 if sampler == "gp" else 50, search={"sampler": sampler, "pruner": pruner}), bowl
    ).run()
    assert done.study.progress.leader.best.params["x"] == pytest.approx(0.8, abs=0.12)
    assert all(("depth" in trial.params) == (trial.params["kind"] == "b") for trial in done.trials)
    assert (done.study.progress.counts.pruned > 0) == (pruner != "none")


def test_minimising_mirrors_maximising():
    task = {"kind": "command", "trainer": "t", "direction": "minimize"}
    flipped = Simulation(
        plan_of(task=task), lambda t: (e.model_copy(update={"score": -e.score}) for e in bowl(t))
    )
    plain = Simulation(plan_of(), bowl).run()
    assert [(t.params, t.state) for t in flipped.run().trials] == [
        (t.params, t.state) for t in plain.trials
    ]


def test_a_suggestion_is_the_same_ahead_of_time_and_after_a_restart():
    whole = Simulation(plan_of(), bowl).run()
    part = Simulation(plan_of(), bowl).run(
        most_epochs=sum(len(t.epochs) for t in whole.trials[:30])
    )
    restarted = Search(part.study, part.trials)
    assert restarted.ask().params == whole.trials[30].params
    assert restarted.prepare() == whole.trials[31].params


def test_parallel_workers_get_distinct_trials_even_in_a_tiny_space():
    search = Simulation(
        plan_of(space={"x": {"low": 1, "high": 4}, "kind": {"choices": ["a", "b"]}}), bowl
    ).search
    assert len({str(search.ask().params) for _ in range(6)}) == 6


def test_no_choice_is_dropped_after_a_poor_start():
    tried = Counter(
        trial.params["kind"] for trial in Simulation(plan_of(100), bowl).run().trials[30:]
    )
    assert tried["a"] > 35
    assert min(tried["b"], tried["c"]) >= 3


def test_auto_prunes_nothing_at_the_first_epoch_and_gives_its_evidence():
    pruned = [
        trial for trial in Simulation(plan_of(), bowl).run().trials if trial.state == "pruned"
    ]
    assert min(trial.last_epoch for trial in pruned) == 2
    assert all(f"at epoch {trial.last_epoch} it stood at" in trial.detail for trial in pruned)


def test_a_late_divergence_ranks_below_an_early_stop_and_sitting_still_below_losing():
    worst_first = [
        ended(0, [9, 9, 9, 9], "diverged"),
        ended(1, [None] * 4, "inactive"),
        ended(2, [-3, -3], "outperformed"),
        ended(3, [-1] * 8),
    ]
    assert (
        sorted(worst_first[2:] + worst_first[:2], key=lambda trial: sampler_rank(trial, plan_of()))
        == worst_first
    )


def test_the_best_mean_on_fresh_seeds_wins_and_not_the_luckiest_search_score():
    plan, finalists = (
        plan_of(finalists={"count": 3, "seeds": 2}),
        [ended(n, [9 - n]) for n in range(3)],
    )
    assert {run.seed for run in plan_reruns(finalists * 2, plan, first=0, extension=0)}.isdisjoint(
        map(plan.trial_seed, range(999))
    )
    outcomes = [
        (0, 5, None),
        (0, 0, None),
        (1, 2, None),
        (1, 4, None),
        (2, 8, None),
        (2, 0, "diverged"),
    ]
    reruns = [
        ended(n, [score], why, role="finalist", source=source)
        for n, (source, score, why) in enumerate(outcomes)
    ]
    winner = choose_winner(finalists, reruns, plan)
    assert (winner.source.number, winner.scores, winner.policy.number) == (1, [2, 4], 3)


def test_the_cost_model_learns_what_is_slow_and_the_sampler_keeps_to_the_time():
    def seconds(params):
        return math.exp(3 * params["x"]) * (20 if params["kind"] == "c" else 1)

    def timed(trial):
        trial.seconds = seconds(trial.params) * random.Random(trial.seed).uniform(0.9, 1.1)
        return bowl(trial)

    done = Simulation(plan_of(60, search={"pruner": "none"}), timed).run(most_epochs=30 * 8)
    model = CostModel(done.trials, Costs(done.study.plan))
    assert all(0.6 < model.seconds(t.params) / seconds(t.params) < 1.6 for t in done.trials)
    assert max(seconds(done.search.ask(seconds=5).params) for _ in range(15)) < 5 * 1.6


def test_history_is_bounded_but_keeps_the_best():
    done = Simulation(
        plan_of(900, search={"sampler": "random", "pruner": "none"}), lambda t: list(bowl(t))[:1]
    ).run()
    kept = {trial.number for trial in done.search.history}
    assert len(kept) <= RECENT + ELITE
    assert done.study.progress.leader.best.number in kept


def test_importances_find_a_conditional_dimension():
    def deep(trial):
        yield Epoch(epoch=1, score=trial.params.get("depth", 0))

    done = Simulation(plan_of(90, search={"sampler": "random"}), deep).run()
    shares = importances(done.trials, done.study.plan)
    assert shares["depth"] > shares["x"]
    assert sum(shares.values()) == pytest.approx(1)


def test_a_warm_start_tries_winners_first_avoids_known_failures_and_fits_a_changed_space():
    def faulty(trial):
        return [Ending("crashed", "")] if trial.params["kind"] == "c" else bowl(trial)

    earlier = Simulation(plan_of(), faulty).run()
    plan = plan_of(
        space={"x": {"low": 0.0, "high": 0.7}, "kind": SPACE["kind"], "new": {"low": 1, "high": 3}}
    )
    inherited = inherit(earlier.study, earlier.trials, plan)
    warm = Simulation(plan.model_copy(update={"warm_start": inherited}), faulty)
    assert warm.study.progress.leader is None
    assert warm.run().trials[0].params == {"x": 0.7, "kind": "a", "new": 2}
    assert warm.study.progress.counts.failed <= 3 < earlier.study.progress.counts.failed
    assert (
        inherited.tries
        == earlier.study.progress.tries
        == sum(len(t.epochs) for t in earlier.trials)
    )
    assert statistics.median(trial.params["x"] for trial in warm.trials) > 0.5
