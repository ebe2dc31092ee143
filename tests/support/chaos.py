"""Kills workers, controllers and services at random while studies run, then audits the record."""

import random
import time
from collections import Counter
from contextlib import suppress

import optuna
import psutil

from tests.support.product import Service, named, toy_study, trainer, wait_for

_VICTIMS = {
    "worker": "hpo.backends.worker",
    "trainer": "support/trainer.py",
    "controller": "hpo.service.background",
    "service": "hpo serve",
}


def run_chaos(workspace, postgres, *, studies, trials, kills, restarts, pause, seed=0):
    """Returns what was killed, and the trials. Fails if anything was lost, doubled or blamed."""
    rng, local = random.Random(seed), workspace.local()
    workspace.configure(trainers={"paced": {"command": trainer(pause=pause)}})
    services = [each.ready() for each in [Service(workspace, cold=True) for _ in range(2)]]
    names = [f"chaos-{number}" for number in range(studies)]
    for number, name in enumerate(names):
        spec = toy_study(name, named("paced"), trials, search={"pruner": "none", "seed": number})
        services[number % 2].client.submit(spec)

    def ended():
        return sum(local.study(name).trials.ended for name in names)

    blows = [list(_VICTIMS)[n % len(_VICTIMS)] for n in range(kills)] + ["database"] * restarts
    rng.shuffle(blows)
    for place, blow in enumerate(blows):
        # Spread over the first two thirds of the work, so that every blow lands on some.
        due = (place + 1) * studies * trials * 2 // (3 * len(blows))
        wait_for(lambda due=due: ended() >= due, 120)
        if blow == "database":
            postgres.stop()
            time.sleep(rng.uniform(0.5, 2))
            postgres.start()
        else:
            victims = wait_for(lambda blow=blow: workspace.processes(_VICTIMS[blow]))
            with suppress(psutil.NoSuchProcess):
                rng.choice(victims).kill()
        time.sleep(0.1)
        services = [
            s if s.process.poll() is None else Service(workspace, cold=True) for s in services
        ]
    wait_for(lambda: all(local.study(name).state == "finished" for name in names), 200)
    for service in services:
        with suppress(AssertionError):  # It may have started while the database was down.
            service.ready()
        service.stop()
    wait_for(lambda: not workspace.processes(), 10)
    return Counter(blows), [trial for name in names for trial in _audited(local, name, trials)]


def _audited(local, name, budget):
    study, trials = local.study(name), local.trials(name, 10_000).items
    assert [trial.number for trial in trials] == list(range(budget))
    assert study.trials.model_dump() == {"complete": budget, "pruned": 0, "failed": 0, "running": 0}
    for trial in trials:
        assert trial.state == "complete"
        assert [epoch.epoch for epoch in trial.epochs] == [1, 2, 3]
    url = local.context.database.url.render_as_string(hide_password=False)
    stock = optuna.load_study(study_name=name, storage=url).trials
    assert [(t.number, t.value, t.params) for t in stock] == [
        (t.number, t.score, t.params) for t in trials
    ]
    return trials
