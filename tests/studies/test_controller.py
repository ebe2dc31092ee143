import errno
from pathlib import Path

import psutil

from hpo.service.running import start_controller
from tests.support.product import TINY_MARKET, market_study, named, toy_study

LONGER = {**TINY_MARKET["training"], "steps": 19_200, "epochs": 6}


def checkpoints(workspace):
    return sorted(
        path.parent.parent.name for path in workspace.home.glob("studies/*/*/checkpoints/*")
    )


def test_a_built_in_trial_that_is_killed_and_paused_ends_as_one_that_was_not(workspace):
    spec = market_study(budget={"trials": 1}, training=LONGER, finalists={"count": 0})
    _, (unbroken,) = workspace.run(spec | {"name": "unbroken"})
    local = workspace.local()
    local.submit_file(workspace.write(spec))
    controller = start_controller(local.context, 1)

    def step_until(done):
        while not done():
            controller.step()

    def epochs():
        return sum(len(trial.epochs) for trial in local.trials("tiny").items)

    step_until(lambda: epochs() >= 1)
    psutil.Process(controller._backend.workers()[0].pid).kill()
    step_until(lambda: epochs() >= 3)
    local.pause("tiny")
    step_until(lambda: not controller.draining)
    assert local.trial("tiny", 0).state == "running"
    local.resume("tiny")
    step_until(lambda: local.study("tiny").state == "finished" and not controller.draining)
    controller.close()

    trial = local.trial("tiny", 0)
    assert (trial.attempts, trial.score, trial.epochs) == (3, unbroken.score, unbroken.epochs)
    assert "attempt 2, from epoch 1," not in local.log("tiny", 0)
    assert checkpoints(workspace) == ["search-0", "search-0"]


def test_a_small_study_does_not_wait_behind_a_large_one_or_behind_a_sweep(workspace):
    local = workspace.local()
    local.submit_file(workspace.write(toy_study("large", trials=500)))
    study = {key: value for key, value in toy_study(trials=50).items() if key != "name"}
    local.submit_sweep_file(
        workspace.write({"name": "many", "study": study, "matrix": {"search.seed": list(range(6))}})
    )
    local.submit_file(workspace.write(toy_study("small", trials=6)))
    workspace.drive(lambda: local.study("small").state == "finished")

    swept = sum(each.trials.total for each in local.sweep("many").studies)
    assert 3 <= local.study("large").trials.total <= 14
    assert 3 <= swept <= 14


def test_a_long_built_in_trial_gives_way_to_a_newcomer_at_an_epochs_end(workspace):
    local = workspace.local()
    long = {**LONGER, "steps": 960_000, "epochs": 1_000}
    local.submit_file(workspace.write(market_study(budget={"trials": 1}, training=long)))

    def newcomer_done():
        if not any(trial.epochs for trial in local.trials("tiny").items):
            return False
        return local.submit_file(workspace.write(toy_study(trials=1))).state == "finished"

    workspace.drive(newcomer_done, workers=1)
    assert local.trial("tiny", 0).state == "running"


def test_cancelling_keeps_the_results_and_only_the_best_checkpoint(workspace):
    local = workspace.local()
    local.submit_file(workspace.write(toy_study(task=named("slow"), trials=100)))
    controller = start_controller(local.context, 2)
    while local.study("toy").trials.complete < 3:
        controller.step()
    cancelled = local.cancel("toy")
    while controller.draining:
        controller.step()
    controller.close()

    assert local.study("toy") == cancelled
    assert (cancelled.state, cancelled.trials.running) == ("cancelled", 0)
    assert "cancelled" in {trial.reason for trial in local.trials("toy").items}
    assert checkpoints(workspace) == [f"search-{cancelled.best.number}"]


def test_a_nearly_full_disk_pauses_the_study_until_there_is_room(workspace):
    workspace.configure(limits={"free_disk_bytes": 10**18})
    study, trials = workspace.run(toy_study())
    assert (study.state, trials) == ("paused", [])
    assert "nearly full" in study.message
    workspace.configure()
    workspace.local().resume("toy")
    assert workspace.run(toy_study())[0].trials.ended == 4


def test_a_full_disk_damages_nothing(workspace, monkeypatch):
    make = Path.mkdir

    def full_at_the_third_trial(path, *mode, **options):
        if "search-2" in path.parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        make(path, *mode, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "mkdir", full_at_the_third_trial)
        study, trials = workspace.run(toy_study(), workers=1)
    assert (study.state, study.trials.total, len(trials)) == ("paused", 2, 2)
    workspace.local().resume("toy")
    study, trials = workspace.run(toy_study())
    assert (study.state, [trial.number for trial in trials]) == ("finished", [0, 1, 2, 3])
