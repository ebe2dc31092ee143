"""A study says only what happened."""

import io
import json
import zipfile

import pandas as pd
import pytest

from benchmarks.edgeless import PRICES, edgeless_market
from hpo.analysis.importances import importances
from hpo.analysis.ranking import best_distinct
from hpo.cli import views
from hpo.reporting import charts
from hpo.reporting.formatter import formatter_for, headline, result_sentences
from hpo.reporting.sentences import leaderboard_warnings
from hpo.schemas.limits import MAX_TRIALS
from hpo.schemas.run import Scoring, Stop
from hpo.selection.race import Race
from hpo.selection.result import result_of
from hpo.service import lifecycle
from hpo.storage.change import changing
from hpo.storage.holdout_ledger import record_test
from tests.support.markets import bars_of, frame
from tests.support.product import market_study, toy_study
from tests.support.runs import simulation
from trials.common.contract import Epoch
from trials.market.data.basket import ALONE, Basket
from trials.market.io.builtin import planted

LEARNS = {
    "space": {"learning_rate": 0.003, "dueling_hidden_dim": 32, "batch_size": 64, "n_steps": 1},
    "budget": {"trials": 1},
    "training": {"steps": 4_000, "epochs": 2, "steps_per_update": 4, "width": 32},
    "finalists": {"count": 1, "seeds": 2},
}


def test_computed_prices_get_a_doubt_and_a_planted_edge_only_a_warning(workspace, capsys):
    local = workspace.local()
    markets = {"spoilt": edgeless_market("heikin_ashi", 0.5, 1, 2_500), "true": planted(2_500, 0.4)}
    for name, table in markets.items():
        table.to_csv(workspace.folder / f"{name}.csv", index=False)
        local.submit_file(workspace.write(market_study(name, f"{name}.csv", **LEARNS)))
    workspace.drive()
    invalid, true = (local.study(name).result for name in markets)
    assert (invalid.verdict, invalid.test.low > 0) == ("no_edge", True)
    assert "Heikin-Ashi" in invalid.doubts[0] and "<b>Doubt:</b>" in local.report("spoilt")
    assert (true.verdict, true.doubts) == ("edge", [])
    assert f"one bar late the Sharpe is {true.test.late_orders:.2f}" in true.warnings[-1]

    views.print_study(local.study("spoilt"))
    views.print_studies(local.studies().items)
    printed = capsys.readouterr().out
    assert f"Doubt: {invalid.doubts[0]}" in printed
    assert "On the test they scored {:.2f}, {:.2f}".format(*invalid.test.seeds) in printed
    listing = printed.partition("held-out score")[2]
    assert f"{true.test.score:.3g}" in listing and f"{true.search_score:.4g}" not in listing
    assert listing.count("doubted") == 1
    assert leaderboard_warnings(local.studies().items)[-1].endswith("the edge from spoilt.")


def test_the_seal_counts_what_any_forebear_searched_on_even_when_it_is_gone(workspace):
    local, table = workspace.local(), frame(900)
    table[:600].assign(**table[:600][PRICES] * 0.97).to_csv(workspace.folder / "a.csv", index=False)
    frame(600, seed=2).assign(Date=table["Date"]).to_csv(workspace.folder / "b.csv", index=False)
    once = {"budget": {"trials": 1}, "finalists": {"count": 1, "seeds": 1}}
    workspace.run(market_study("first", budget={"trials": 1}, finalists={"count": 0}))
    local.submit_file(workspace.write(toy_study("between", warm_start="first")))
    local.delete("first")
    for name, data, source in (("a", "a", "between"), ("b", "b", "between"), ("cold", "b", None)):
        local.submit_file(
            workspace.write(market_study(name, f"{data}.csv", warm_start=source, **once))
        )
    local.delete("between")
    workspace.drive()
    adjusted, other = (local.study(name).result for name in "ab")
    assert (adjusted.earlier_tests, adjusted.seen_test_bars) == (1, 120)
    assert "trained or validated on these test bars" in " ".join(adjusted.warnings)
    assert other.earlier_tests + local.study("cold").result.earlier_tests == 1  # Each other's test.


def test_a_warm_start_from_a_study_without_its_files_still_counts(workspace):
    local = workspace.local()
    local.submit_file(workspace.write(market_study("first")))
    with changing(local.context.database, "first") as change:
        change.study.progress.counts.complete = 1
    lifecycle.remove_files(local.context, first := local.stored("first"))
    local.submit_file(workspace.write(toy_study("second", warm_start="first")))
    with local.context.database.writing() as connection:
        lineage = local.stored("second").plan.warm_start.lineage
        assert lineage == (first.uid,)
        assert record_test(connection, Basket({ALONE: bars_of(frame())[700:]}), lineage) == (
            0,
            1,
            20,
        )


def simulated(trainer, trials=4):
    keys = {"training": {"epochs": 1}, "finalists": {"count": 2, "seeds": 2}}
    return simulation(trainer, trials, **keys).run()


def test_without_a_rerun_nothing_is_said_of_fresh_seeds(capsys):
    done = simulated(lambda trial: [Epoch(epoch=1, score=trial.params["x"])])
    study, plan = done.study, done.study.plan
    study.result = result_of(study, Race(best_distinct(done.trials, plan.scoring, 2), [], plan), [])
    views.print_study(study.document())
    assert study.result.validation.seeds == []
    assert "not rerun" in headline(study.document())
    assert "fresh seeds" not in capsys.readouterr().out


def test_it_says_why_a_finalist_with_a_better_mean_lost():
    def trainer(trial):
        broken = trial.number == MAX_TRIALS  # The first rerun.
        return [Stop("crashed", "") if broken else Epoch(epoch=1, score=trial.params["x"])]

    study = simulated(trainer).study
    best = study.progress.leader.best
    assert result_sentences(study.document())[-1] == (
        f"Trial {best.number} had a better mean, {best.score:.4g}, but lost because it broke on 1 "
        "seed."
    )


def test_no_learning_curve_peaks_above_the_best_on_an_inactive_epoch():
    epochs = [Epoch(epoch=1, score=9.0, active=False), Epoch(epoch=2, score=1.0)]
    done = simulated(lambda _: epochs)
    drawn = {trace.name: trace for trace in charts.learning_curves(done.trials, "Score").data}
    assert set(drawn["complete"].y) == {done.study.progress.leader.best.score, None}
    assert set(drawn["inactive epoch"].y) == {9.0}


@pytest.mark.parametrize("step", [Stop("crashed", ""), Epoch(epoch=1, score=0.0)])
def test_trials_that_all_failed_or_tied_have_no_importances(step):
    done = simulated(lambda _: [step], trials=12)
    assert importances(done.trials, done.study.plan.space, Scoring()) == {}


def test_an_inactive_trial_is_exported_as_what_it_is(workspace):
    idle = {"task": {"min_trades": 10_000}, "budget": {"trials": 1}, "finalists": {"count": 0}}
    study, _ = workspace.run(market_study(**idle))
    assert (study.best.active, study.best.complete) == (False, False)
    exported = workspace.hpo("export", "tiny", "-o", "policy")
    assert "pruned as inactive" in exported.stderr and "search's best" not in exported.stdout
    assert "it needs the last 193 bars" in exported.stdout
    workspace.local().write_policy("tiny", packed := io.BytesIO())
    manifest = json.loads(zipfile.ZipFile(packed).read("policy.json"))
    assert "inactive" in manifest["caveat"] and manifest["history_bars"] == 193


def test_a_markets_sentences_agree_with_its_figures(workspace):
    bars = frame(3_000).assign(Date=pd.bdate_range(end="2025-01-01", periods=3_000))
    bars.to_csv(workspace.folder / "long.csv", index=False)
    task = {"min_trades": 10_000, "split": [0.4, 0.2, 0.4], "fee_bps": 300}
    study, _ = workspace.run(market_study("long", "long.csv", task, budget={"trials": 1}))
    result, meaning = study.result, formatter_for("market")
    test, said = result.test, " ".join([*meaning.sentences(result, 1), *result.warnings])
    assert (len(test.years), test.years[-1].bars) == (6, 1) and " of 5 years" in said
    assert "years" in [chart[0] for chart in meaning.charts(result, {})]
    assert test.trades and "flat" not in said.replace("deflated", "")
    assert result.deflated_sharpe is None and "deflated" not in said
    assert f"volatility of {test.volatility:.1%}, and its worst drawdown" in said
    assert meaning.baseline(result) == test.baselines.buy_and_hold != test.buy_and_hold
    shown = workspace.json("show", "long")["result"]["test"]
    assert shown["return"] / shown["volatility"] == pytest.approx(shown["score"])
    assert shown["alpha_low"] < shown["alpha"] < shown["alpha_high"]
