import math
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hpo.client import ConflictError
from hpo.schemas.ask_tell import EpochReport, FinalReport
from hpo.service import external
from hpo.storage import queries
from tests.support.product import ROOT, Service, toy_study, wait_for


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


def test_a_report_reads_the_history_only_after_another_service_has_changed_it(on_both, monkeypatch):
    context, loads, history = on_both.context(), [], queries.history
    on_both.local().submit_file(on_both.write(toy_study(task={"kind": "external"})))
    monkeypatch.setattr(queries, "history", lambda *a, **k: loads.append(1) or history(*a, **k))

    def report(epoch):
        external.report(context, "toy", 0, EpochReport(attempt=1, epoch=epoch, score=epoch))

    external.ask(context, "toy")
    report(1), report(2)
    assert len(loads) == 1
    Service(on_both, workers=0).ready().http.post(
        "/v1/studies/toy/trials/0/report", json={"attempt": 1, "epoch": 3, "score": 3}
    )
    report(4)
    told = external.tell(context, "toy", 0, FinalReport(attempt=1))
    assert (len(loads), [each.score for each in told.epochs]) == (2, [1, 2, 3, 4])


def test_a_worker_that_starts_afresh_is_scored_on_its_own_epochs(service):
    client = submit(service, "afresh", epoch_time="1.5s")
    first = client.ask("afresh")
    for epoch, score in enumerate((1, 2, 99), start=1):
        client.report_epoch("afresh", first, epoch, score)
    time.sleep(first.lease_seconds + 0.1)
    client.report_epoch("afresh", second := client.ask("afresh"), 1, 1)
    assert len(client.trial("afresh", 0).epochs) == 1
    assert client.tell("afresh", second).score == 1
    assert client.tell("afresh", client.ask("afresh"), score=-math.inf).reason == "outperformed"


def test_a_worker_that_only_tells_inherits_no_figure_of_the_lost_attempt(service):
    client = submit(service, "heir", epoch_time="1.5s")
    client.report_epoch("heir", first := client.ask("heir"), 1, 9, metrics={"latency": 1})
    time.sleep(first.lease_seconds + 0.1)
    told = client.tell("heir", client.ask("heir"), score=0.1)
    assert (told.score, told.metrics, client.trial("heir", 0).epochs) == (0.1, {}, [])
