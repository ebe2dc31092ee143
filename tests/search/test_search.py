import dataclasses
import math
import random
import statistics
from collections import Counter

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, IntDistribution

from benchmarks.simulation import Simulation, simulated_plan
from hpo.analysis.importances import importances
from hpo.analysis.ranking import search_rank
from hpo.controller.search import History
from hpo.samplers.sampler import Sampler
from hpo.samplers.wrappers import SECONDS, CostAware
from hpo.schemas.run import Scoring, Stop
from hpo.selection.race import Race
from hpo.storage.queries import ELITE, RECENT
from tests.support.markets import RAINBOW
from tests.support.runs import simulation, trial_of
from trials.common.contract import Epoch
from trials.common.optuna_types import distribution

SPACE = {
    "x": {"low": 0.0, "high": 1.0},
    "kind": {"choices": ["a", "b", "c"]},
    "depth": {"low": 1, "high": 9, "active_when": {"kind": ["b"]}},
}


def bowl(trial):
    level = -((trial.params["x"] - 0.8) ** 2) + 0.01 * (trial.params["kind"] == "a")
    return (Epoch(epoch=epoch, score=level - 1 / epoch) for epoch in range(1, 9))


def study(trainer=bowl, trials=40, space=SPACE, **keys):
    return simulation(trainer, trials, space, **keys).run()


def ended(number, scores, reason=None, **fields):
    trial = dataclasses.replace(trial_of(number, {"x": number}), **fields)
    for epoch, score in enumerate(scores, 1):
        trial.record(Epoch(epoch=epoch, score=score or 0, active=score is not None), Scoring())
    trial.end(Stop(reason, "why"))
    return trial


def test_the_first_trial_is_the_defaults():
    done = Simulation(lambda _: [Epoch(epoch=1, score=1)], budget={"trials": 1}).run()
    assert done.trials[0].params == RAINBOW.configure()


@pytest.mark.parametrize(
    ("sampler", "pruner"), [("auto", "auto"), ("tpe", "asha"), ("gp", "median"), ("random", "none")]
)
def test_each_sampler_and_pruner_finds_the_bowls_bottom(sampler, pruner):
    done = study(
        trials=16 if sampler == "gp" else 50, search={"sampler": sampler, "pruner": pruner}
    )
    assert done.study.progress.leader.best.params["x"] == pytest.approx(0.8, abs=0.12)
    assert all(("depth" in trial.params) == (trial.params["kind"] == "b") for trial in done.trials)
    assert (done.study.progress.counts.pruned > 0) == (pruner != "none")


def test_minimising_mirrors_maximising():
    def negated(trial):
        return (each.model_copy(update={"score": -each.score}) for each in bowl(trial))

    flipped, plain = study(negated, task={"direction": "minimize"}), study()
    assert [(t.params, t.state) for t in flipped.trials] == [
        (t.params, t.state) for t in plain.trials
    ]


def test_parallel_workers_get_distinct_trials_even_in_a_tiny_space():
    stock = optuna.create_study(sampler=Sampler(seed=0))
    space = {"x": IntDistribution(1, 4), "kind": CategoricalDistribution(["a", "b"])}
    assert len({str(stock.ask(space).params) for _ in range(6)}) == 6


def test_no_choice_is_dropped_after_a_poor_start():
    tried = Counter(trial.params["kind"] for trial in study(trials=100).trials[30:])
    assert tried["a"] > 35
    assert min(tried["b"], tried["c"]) >= 3


def test_auto_prunes_nothing_at_the_first_epoch_and_gives_its_evidence():
    pruned = [trial for trial in study().trials if trial.state == "pruned"]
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
        sorted(
            worst_first[2:] + worst_first[:2],
            key=lambda trial: search_rank(trial, Scoring(epochs=8)),
        )
        == worst_first
    )


def test_the_best_mean_on_fresh_seeds_wins_and_not_the_luckiest_search_score():
    plan = simulated_plan(agent="none", space=SPACE, finalists={"count": 3, "seeds": 2})
    finalists = [ended(n, [9 - n]) for n in range(3)]
    assert set(map(plan.finalist_seed, range(6))).isdisjoint(map(plan.trial_seed, range(999)))
    outcomes = [
        (0, 5, None),
        (0, 0, None),
        (1, 2, None),
        (1, 4, None),
        (2, 8, None),
        (2, 0, "diverged"),
    ]
    reruns = [
        ended(n, [score], why, role="finalist", trial=source)
        for n, (source, score, why) in enumerate(outcomes)
    ]
    winner = Race(finalists, reruns, plan).winner()
    assert (winner.trial.number, winner.scores, winner.policy.number) == (1, [2, 4], 3)


def test_the_cost_model_learns_what_is_slow_and_the_sampler_keeps_to_the_time():
    def seconds(params):
        return math.exp(3 * params["x"]) * (20 if params["kind"] == "c" else 1)

    space, rng = simulated_plan(agent="none", space=SPACE).space, random.Random(0)
    sampler = CostAware(Sampler(0, space=space), space, 0, operations=lambda params: 1)
    stock = optuna.create_study(sampler=sampler)

    def objective(trial):
        params = space.configure(trial.relative_params)
        for name in params:
            trial._suggest(name, distribution(space.by_name[name]))
        taken = seconds(params) * rng.uniform(0.9, 1.1)
        trial.storage.set_trial_system_attr(trial._trial_id, SECONDS, taken)
        return rng.random()

    stock.optimize(objective, 30)
    model = sampler.cost_model(stock.trials)
    assert all(0.6 < model(t.params) / seconds(t.params) < 1.6 for t in stock.trials)
    sampler.seconds = 5
    stock.optimize(objective, 15)
    assert max(seconds(each.params) for each in stock.trials[30:]) < 5 * 1.6


def test_history_is_bounded_but_keeps_the_best():
    history = History(ended(number, [-abs(number - 7)]) for number in range(900))
    history.trim(sign=1)
    assert len(history.by_number) == RECENT + ELITE
    assert {7, 899} <= history.by_number.keys()


def test_importances_find_a_conditional_dimension():
    def deep(trial):
        yield Epoch(epoch=1, score=trial.params.get("depth", 0))

    done = study(deep, 90, search={"sampler": "random"})
    shares = importances(done.trials, done.study.plan.space, done.study.plan.scoring)
    assert shares["depth"] > shares["x"]
    assert sum(shares.values()) == pytest.approx(1)


def test_a_warm_start_tries_winners_first_avoids_known_failures_and_fits_a_changed_space():
    def faulty(trial):
        return [Stop("crashed", "")] if trial.params["kind"] == "c" else bowl(trial)

    earlier = study(faulty)
    space = {"x": {"low": 0.0, "high": 0.7}, "kind": SPACE["kind"], "new": {"low": 1, "high": 3}}
    warm = simulation(faulty, space=space, warm_start=earlier.name)
    assert warm.study.progress.leader is None
    assert warm.run().trials[0].params == {"x": 0.7, "kind": "a", "new": 2}
    colds = [study(faulty, space=space, search={"seed": seed}) for seed in range(3)]
    usual = statistics.median(each.study.progress.counts.failed for each in colds)
    assert warm.study.progress.counts.failed <= 3 < usual
    assert (
        warm.study.plan.warm_start.tries
        == earlier.study.progress.tries
        == sum(len(t.epochs) for t in earlier.trials)
    )
    assert statistics.median(trial.params["x"] for trial in warm.trials[:8]) > 0.5
