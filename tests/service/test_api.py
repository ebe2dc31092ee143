import io
import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.markets import frame
from tests.support.product import Service, market_study, named, toy_study, wait_for


def test_twenty_identical_posts_at_once_make_one_study(on_both):
    services = [each.ready() for each in [Service(on_both, workers=0) for _ in range(2)]]
    spec = market_study()
    with ThreadPoolExecutor(20) as pool:
        statuses = pool.map(
            lambda n: services[n % 2].http.post("/v1/studies", json=spec).status_code, range(20)
        )
    assert sorted(statuses) == [200] * 19 + [201]
    assert len(list(on_both.home.glob("studies/*"))) == 1
    refused = services[0].http.post("/v1/studies", json=spec | {"budget": {"trials": 9}})
    assert (refused.status_code, refused.headers["content-type"]) == (
        409,
        "application/problem+json",
    )
    assert [study.state for study in services[1].client.studies().items] == ["queued"]


def test_a_study_from_its_post_to_its_deletion(service):
    http, client = service.http, service.client
    client.submit(toy_study("life", named("slow"), 6, finalists={"count": 1, "seeds": 2}))
    wait_for(lambda: any(worker.study == "life" for worker in client.workers().items))
    assert client.pause("life").state == "paused"
    wait_for(lambda: all(worker.state == "idle" for worker in client.workers().items))
    client.resume("life")
    assert client.wait("life", 60).result.validation.seeds

    first = client.trials("life", limit=4)
    assert [t.number for t in (*first.items, *client.trials("life", 4, first.next).items)] == list(
        range(6)
    )
    assert (
        http.get("/v1/studies/life/trials/0/log").headers["content-type"].startswith("text/plain")
    )
    assert zipfile.ZipFile(io.BytesIO(http.get("/v1/studies/life/policy").content)).namelist() == [
        "model.txt"
    ]
    assert client.importances("life") == {"x": 1.0}
    metrics = {m.name: m for m in text_string_to_metric_families(http.get("/metrics").text)}
    assert {s.labels["state"]: s.value for s in metrics["hpo_studies"].samples}["finished"] >= 1
    assert "/v1/studies/{name}" in {
        s.labels["route"] for s in metrics["hpo_http_request_seconds"].samples
    }
    assert http.post("/v1/studies/life/pause").status_code == 409
    assert [http.delete("/v1/studies/life").status_code for _ in range(2)] == [204, 404]


def test_events_stream_to_the_end_and_resume_without_gap_or_repeat(service):
    service.client.submit(toy_study("events", named("slow"), 3))

    def ids(most=None, **headers):
        found = []
        with service.http.stream("GET", "/v1/studies/events/events", headers=headers) as stream:
            for line in stream.iter_lines():
                found += [int(line[4:])] if line.startswith("id: ") else []
                if len(found) == most:
                    break
        return found

    seen = ids(4) + ids(**{"Last-Event-ID": "4"})
    assert seen == list(range(1, service.client.study("events").last_event + 1))
    events = service.client.events("events")
    assert (sum(e.kind == "epoch" for e in events), events[-1].data["state"]) == (9, "finished")


def test_datasets_are_checked_on_upload_and_pinned_by_studies(service, module_workspace):
    http, text = service.http, frame().to_csv(index=False)
    assert [http.put("/v1/datasets/mine", content=text).status_code for _ in range(2)] == [201, 200]
    refused = http.put("/v1/datasets/mine", content="Date,Close\n2024-01-01,1\n2024-01-02,x\n")
    assert (refused.status_code, "line 3" in refused.json()["detail"]) == (422, True)
    assert http.put("/v1/datasets/nasdaq", content=text).status_code == 409
    assert [each.name for each in service.client.datasets().items] == [
        "mine",
        "nasdaq",
        "planted",
        "planted-basket",
    ]

    spec = market_study("pinned", budget={"trials": 1}, finalists={"count": 0})
    service.client.submit(spec | {"task": {"kind": "market", "dataset": "mine"}})
    service.client.delete_dataset("mine")
    assert service.client.wait("pinned", 90).state == "finished"
    assert not list((module_workspace.home / "datasets").iterdir())


def test_every_study_command_works_through_server(service, workspace):
    remote = {"HPO_SERVER": service.url, "HPO_TOKEN": "writer"}
    spec = market_study("remote", budget={"trials": 1}, finalists={"count": 1, "seeds": 1})
    assert workspace.json("run", workspace.write(spec), **remote)["result"]["verdict"]
    assert (
        workspace.json("submit", workspace.write(spec | {"budget": {"trials": 500}}), **remote)[
            "state"
        ]
        == "queued"
    )
    assert workspace.json("cancel", "remote", **remote)["state"] == "cancelled"
    assert "remote" in workspace.hpo("studies", **remote).stdout
    assert "attempt 1" in workspace.hpo("logs", "remote", 0, **remote).stdout
    workspace.hpo("report", "remote", "-o", "r.html", **remote)
    assert sorted(workspace.json("export", "remote", "-o", "p", **remote)["files"]) == [
        "policy.json",
        "weights.safetensors",
    ]
    assert not workspace.home.exists()
    (workspace.folder / "again.yaml").write_text(
        workspace.hpo("trials", "remote", "--config", 0, **remote).stdout
    )
    assert (
        workspace.json("train", "again.yaml")["epochs"]
        == workspace.json("trials", "remote", **remote)[0]["epochs"]
    )
    assert "token" in workspace.hpo("delete", "remote", status=2, HPO_SERVER=service.url).stderr
    workspace.hpo("delete", "remote", **remote)
    assert "no study named" in workspace.hpo("show", "remote", status=2, **remote).stderr


def test_sigterm_hands_a_study_to_the_next_service(workspace):
    first = Service(workspace).ready()
    first.client.submit(toy_study(task=named("slow"), trials=8, search={"pruner": "none"}))
    with first.http.stream("GET", "/v1/studies/toy/events"):
        wait_for(lambda: first.client.study("toy").trials.complete)
        assert first.stop() == 0
    assert (workspace.processes(), workspace.local().study("toy").state) == ([], "queued")
    assert Service(workspace).ready().client.wait("toy", 60).trials.complete == 8


def test_the_openapi_document_is_complete(service):
    document = service.http.get("/openapi.json").json()
    references = {
        part.partition('"')[0] for part in json.dumps(document).split("#/components/schemas/")[1:]
    }
    assert references <= set(document["components"]["schemas"])
    for operation in (each for path in document["paths"].values() for each in path.values()):
        assert operation["description"]
        assert any(
            status == "204" or answer["content"]
            for status, answer in operation["responses"].items()
            if status < "300"
        )


@pytest.mark.parametrize("model", ["StudyDocument", "TrialDocument"])
def test_the_documented_examples_fit_their_models(model):
    from hpo.schemas import documents
    from hpo.server.examples import EXAMPLES

    assert getattr(documents, model)(**EXAMPLES[model]).model_dump() == EXAMPLES[model]


def test_schemathesis_finds_no_server_error(on_postgres):
    running = Service(on_postgres, workers=0).ready()
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{running.url}/openapi.json"]
    options = [
        "--checks",
        "not_a_server_error",
        "--max-examples",
        "8",
        "--seed",
        "1",
        "--phases",
        "examples,fuzzing",
    ]
    done = subprocess.run(
        [*command, *options], cwd=on_postgres.folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-4_000:]
    assert "Traceback" not in running.log.read_text()
