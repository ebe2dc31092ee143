"""A kind of task and an agent are each added from one file, and used through the API."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import hpo
from hpo.reporting.sentences import rounded
from tests.support.product import Service

PLUGINS = {"HPO_PLUGINS": "toy_task,toy_agent", "PYTHONPATH": str(Path(__file__).parent)}
SMALL = {"budget": {"trials": 2}, "finalists": {"count": 1, "seeds": 2}}


@pytest.fixture(scope="module")
def service(module_workspace):
    running = Service(module_workspace, workers=1, **PLUGINS).ready()
    yield running
    assert running.stop() == 0


def finished(service, spec):
    service.client.submit(spec | SMALL)
    study = service.client.wait(spec["name"], 120)
    assert (study.state, study.trials.failed, study.error) == ("finished", 0, None)
    return study


def test_a_kind_of_task_from_one_file(service, module_workspace):
    task = {"kind": "threshold", "threshold": 0.4}
    space = {"dueling_hidden_dim": 16, "use_ensemble": False, "learning_rate": 0.003}
    training = {"steps": 1_600, "steps_per_update": 4, "epochs": 2, "width": 16}
    study = finished(service, {"name": "kind", "task": task, "space": space, "training": training})
    assert study.result.test.low > 0.8 and len(study.result.test.seeds) == 2
    assert 0.5 <= study.result.params["prize"] <= 2 and "kelly_floor" not in study.result.params
    for page in ("/studies/kind", "/v1/studies/kind/report"):
        assert f"It answers {study.result.test.score:.0%} rightly" in service.http.get(page).text
    row = service.http.get("/").text.partition('id="study-kind"')[2].partition("</tr>")[0]
    assert f"<b>{rounded(study.result.test.score)}</b>" in row
    assert "ThresholdSpec" in service.http.get("/openapi.json").text
    assert "prize" in service.http.get("/v1/spaces/ppo?task=threshold").text
    with pytest.raises(hpo.InputError, match=r"task\.treshold .* Did you mean 'threshold'"):
        service.client.submit({"name": "typo", "task": {"kind": "threshold", "treshold": 1}})

    with (archive := module_workspace.folder / "kind.zip").open("wb") as file:
        service.client.write_policy("kind", file)
    code = (
        f"import hpo, zipfile; zipfile.ZipFile({str(archive)!r}).extractall('kind');"
        "print(*map(hpo.load_policy('kind').is_above, (0.0, 0.9)))"
    )
    environment = module_workspace.environment(**PLUGINS)
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=archive.parent, env=environment, capture_output=True
    )
    assert done.stdout.split() == [b"False", b"True"], done.stderr


def test_an_agent_from_one_file(service, module_workspace):
    task = {"kind": "market", "data": "bars.csv"}
    study = finished(service, {"name": "agent", "task": task, "agent": "linear"})
    assert study.settings["training"]["steps"] == 3_200 and study.result.verdict
    assert {"step_size", "kelly_floor"} <= study.result.params.keys()
    epoch = json.loads(service.client.log("agent", 0).splitlines()[1])
    assert {"reward", "trades"} <= epoch["metrics"].keys()

    module_workspace.hpo("export", "agent", "-o", "agent", HPO_SERVER=service.url)
    start = ("--start", study.result.test.start)
    predicted = module_workspace.json("predict", "agent", "bars.csv", *start, **PLUGINS)
    assert predicted["sharpe"] == pytest.approx(study.result.test.score)
    assert "HPO_PLUGINS" in module_workspace.hpo("show", "agent", status=2).stderr


def test_a_plugin_that_is_not_there_is_named(workspace):
    assert "HPO_PLUGINS names 'gone'" in workspace.hpo("space", status=2, HPO_PLUGINS="gone").stderr
