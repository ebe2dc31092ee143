import math
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hpo.client import ConflictError
from tests.support.product import ROOT, toy_study, wait_for


def submit(service, name, **budget):
    service.client.submit(toy_study(name, {"kind": "external"}, budget={"trials": 3, **budget}))
    return service.client


def test_reports_and_tells_are_safe_to_repeat(service):
    client = submit(service, "repeat")
    good, broken, starved = (client.ask("repeat") for _ in range(3))
    assert client.ask("repeat") is None
    for _ in range(2):
        assert not client.report_epoch("repeat", good, 1, 0.2)
    for _ in range(2):
        assert client.tell("repeat", good, score=0.7).score == 0.7
        assert client.report_epoch("repeat", broken, 1, 0.9, loss=math.nan)
        assert client.tell("repeat", starved, error="CUDA out of memory").reason == "out_of_memory"
    with pytest.raises(ConflictError, match="already told"):
        client.tell("repeat", good, score=0.8)

    study = client.study("repeat")
    assert (study.state, study.best.score, study.trials.complete, study.trials.failed) == (
        "finished",
        0.7,
        1,
        2,
    )
    assert len(client.trial("repeat", 0).epochs) == 1
    with pytest.raises(ConflictError, match="finished"):
        client.ask("repeat")


def test_a_silent_worker_loses_its_lease_and_its_late_report_is_refused(service):
    client = submit(service, "silent", epoch_time="1.5s")
    first = client.ask("silent")
    client.report_epoch("silent", first, 1, 0.1)
    time.sleep(first.lease_seconds + 0.1)
    second = client.ask("silent")
    assert (second.number, second.params, second.attempt, second.last_epoch) == (
        0,
        first.params,
        2,
        1,
    )
    with pytest.raises(ConflictError, match="attempt is 1"):
        client.report_epoch("silent", first, 2, 99)
    assert client.tell("silent", second).score == 0.1


def test_a_time_budget_ends_a_study_whose_workers_have_all_gone(service):
    client = submit(service, "deserted", time="2s", epoch_time="1.5s")
    done, _ = client.ask("deserted"), client.ask("deserted")
    client.tell("deserted", done, score=1)
    wait_for(lambda: client.study("deserted").state == "finished")
    assert client.trial("deserted", 1).reason == "budget"


def test_workers_that_ask_at_once_get_exactly_the_budget(service):
    client = submit(service, "crowd", trials=8)
    with ThreadPoolExecutor(12) as pool:
        given = list(filter(None, pool.map(lambda _: client.ask("crowd"), range(12))))
    assert sorted(trial.number for trial in given) == list(range(8))


def test_the_example_worker_finds_the_minimum(service, module_workspace):
    environment = module_workspace.environment(HPO_SERVER=service.url, HPO_TOKEN="writer")
    subprocess.run(
        [sys.executable, ROOT / "examples/outside_worker.py"], env=environment, check=True
    )
    assert service.client.study("parabola").best.params["x"] == pytest.approx(2, abs=1)
