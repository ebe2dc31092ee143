"""`hpo.tune`, on functions of each form."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest

import hpo
from tests.support.product import toy_study, wait_for

SPACE = {"x": {"low": 0.0, "high": 1.0}}
QUICK = {"workers": 1, "finalists": {"count": 0}, "training": {"epochs": 4}}


def bowl(trial):
    for epoch in range(1, trial.epochs + 1):
        yield {"score": -((trial.params["x"] - 0.3) ** 2) - 1 / epoch, "size": trial.params["x"]}


def test_a_generator_is_pruned_rerun_on_fresh_seeds_and_extended(here):
    study = hpo.tune(bowl, SPACE, name="bowl", budget={"trials": 15}, workers=2)
    table = hpo.load_study("bowl").trials_dataframe()
    assert (study.state, len(table)) == ("finished", 15)
    assert set(table.state) == {"complete", "pruned"}
    assert (table["size"] == table.x).all()
    assert study.best.score == table.score.max()
    assert study.best.params["x"] == pytest.approx(0.3, abs=0.15)
    assert study.result.was_rerun
    assert here.json("show", "bowl")["best"]["params"] == study.best_params
    more = hpo.tune(bowl, SPACE, name="bowl", budget={"trials": 17}, workers=1).trials_dataframe()
    assert list(more.x[:15]) == list(table.x)
    assert len(more) == 17


def test_an_objectives_score_is_what_it_returns_and_its_branches_make_the_space(here):
    def objective(trial):
        if trial.suggest_categorical("shape", [None, (1, 2)]) is None:
            x = trial.suggest_float("x", -1, 1)
        else:
            x = trial.suggest_int("n", 2, 10, step=2)
        trial.set_user_attr("note", {"twice": 2 * x})
        for step in (0, 10, 20, 30):
            trial.report(x - 100, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return x

    study = hpo.tune(objective, direction="minimize", n_trials=14, n_jobs=1, finalists={"count": 0})
    complete = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    assert 0 < len(complete) < 14
    assert {tuple(each.params) for each in study.trials} == {("shape", "x"), ("shape", "n")}
    for each in complete:
        assert each.value == each.params.get("x", each.params.get("n"))
        assert each.user_attrs == {"note": {"twice": 2 * each.value}}
    assert study.best_value == min(each.value for each in complete) < 0
    stock = optuna.load_study(study_name=study.name, storage=f"sqlite:///{here.home}/hpo.db")
    assert stock.best_value == study.best_value


def test_a_finalist_that_prunes_itself_is_not_scored_by_its_last_report(here):
    def objective(trial):
        trial.report(trial.suggest_float("x", 0, 1) + 10, 0)
        if trial.seed:  # Only the first trial's is 0.
            raise optuna.TrialPruned
        return 1

    result = hpo.tune(objective, direction="maximize", n_trials=1, workers=1).result
    assert (result.was_rerun, result.validation.score) == (False, 1)


def test_several_returned_values_give_optunas_own_front(here):
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return x + y, x - y

    study = hpo.tune(objective, direction=["minimize", "maximize"], n_trials=12, **QUICK)
    stock = optuna.load_study(study_name=study.name, storage=f"sqlite:///{here.home}/hpo.db")
    theirs = {each.number: each.values for each in stock.best_trials}
    assert {each.number: each.values for each in study.best_trials} == theirs
    assert 1 < len(theirs) < 12


def test_an_exception_comes_with_its_traceback_and_the_mended_function_starts_afresh(here, capsys):
    def broken(trial):
        return {}["missing"]

    with pytest.raises(hpo.StudyFailedError) as raised:
        hpo.tune(broken, SPACE, name="mine", n_trials=2, **QUICK)
    for text in (str(raised.value), capsys.readouterr().err):
        assert 'in broken\n    return {}["missing"]' in text
        assert "KeyError: 'missing'" in text
    mended = hpo.tune(lambda trial: trial.params["x"], SPACE, name="mine", n_trials=2, **QUICK)
    assert list(mended.trials_dataframe().state) == ["complete"] * 2


def holding(lock):
    return lambda trial: lock.locked()


@pytest.mark.parametrize(
    ("function", "keys", "said"),
    [
        (holding(threading.Lock()), {"space": SPACE}, "uses 'lock'.*inside the function"),
        (lambda trial: None, {"space": SPACE}, "returned None, which is no number"),
        (lambda trial: {"loss_": 1}, {"space": SPACE}, "has no 'score'"),
        (lambda trial: trial.suggest_float("x", 0, 1), {}, "direction is missing"),
        (lambda trial: trial.suggest_float("x", 0, 1), {"space": SPACE}, "direction is missing"),
        (lambda: 1, {"space": SPACE}, "function of one argument"),
        (bowl, {"space": {"x": {"choices": [len]}}}, "space.x.choices holds"),
        (bowl, {"space": SPACE, "direction": "up"}, "direction is 'up'"),
        (bowl, {"space": SPACE, "workers": 0}, "workers is 0"),
        (bowl, {"space": SPACE, "budgte": {}}, "budgte.*budget"),
        (bowl, {"space": SPACE, "pruner": object()}, "Pass an instance of optuna.pruners"),
    ],
)
def test_misuse_is_refused_with_the_fix_and_leaves_no_study(here, function, keys, said):
    with pytest.raises(hpo.InputError, match=said):
        hpo.tune(function, **{"workers": 1} | keys)
    assert here.local().studies().items == []


def test_an_unnamed_study_that_has_finished_is_not_passed_off_as_a_new_one(here):
    def run(offset):
        return hpo.tune(lambda trial: offset, SPACE, n_trials=1, progress=False, **QUICK)

    with ThreadPoolExecutor(1) as thread:
        assert [study.best.score for study in thread.map(run, (1, 2))] == [1, 2]


def test_no_file_can_name_a_function(here):
    refused = here.hpo("run", here.write(toy_study(task={"kind": "function"})), status=2)
    assert "cannot carry code" in refused.stderr


SCRIPT = """
import time, hpo

def train(trial):
    for epoch in range(trial.last_epoch + 1, trial.epochs + 1):
        time.sleep(0.05)
        (trial.checkpoint_dir / "model").write_text(str(epoch))
        with open("epochs.txt", "a") as log:
            print(trial.number, epoch, file=log)
        yield trial.params["x"] + epoch

hpo.tune(train, {"x": {"low": 0.0, "high": 1.0}}, n_trials=8, workers=1, finalists={"count": 0},
         training={"epochs": 6}, search={"pruner": "none"})
"""


@pytest.mark.parametrize(
    ("db", "ending"), [("sqlite", "SIGINT"), ("postgres", "SIGKILL")], indirect=["db"]
)
def test_after_the_caller_is_ended_the_same_call_loses_no_trial(on_both, python, ending):
    (on_both.folder / "mine.py").write_text(SCRIPT)
    log, caller = on_both.folder / "epochs.txt", python(on_both, "mine.py")
    wait_for(lambda: log.exists() and "3 3" in log.read_text())
    caller.send_signal(getattr(signal, ending))
    assert caller.communicate(timeout=30) and caller.returncode == -getattr(signal, ending)
    wait_for(lambda: not on_both.processes())
    local = on_both.local()
    (study,) = local.studies()
    before = [trial for trial in local.trials(study.name) if trial.state == "complete"]
    local.resume(study.name)
    turns = iter(range(3))
    on_both.drive(until=lambda: next(turns, None) is None)  # A service lacks the code, and waits.
    assert local.study(study.name).state in ("queued", "running")
    again = python(on_both, "mine.py")
    assert again.communicate(timeout=100) and again.returncode == 0
    after = list(local.trials(study.name))
    assert len(before) >= 3
    assert after[: len(before)] == before
    assert [(trial.state, len(trial.epochs)) for trial in after] == [("complete", 6)] * 8
    assert len(log.read_text().splitlines()) <= 8 * 6 + 1
