import csv
import io
import signal

import pytest

from hpo.reporting.comparison import sweep_document
from hpo.schemas.documents import MarketTestResult, Result
from hpo.storage import sweeps
from tests.support.markets import frame
from tests.support.product import Service, market_study, named, toy_study, trainer, wait_for
from trials.common.errors import InputError


def sweep_of(study, matrix, **keys):
    return {
        "name": "batch",
        "study": {k: v for k, v in study.items() if k != "name"},
        "matrix": matrix,
        **keys,
    }


@pytest.mark.parametrize(
    ("matrix", "keys", "words"),
    [
        ({"task.data": ["none/*.csv"]}, {}, r"task.data is 'none/\*.csv', which matches no file"),
        ({"task.data": ["bars.csv", "gone.csv"]}, {}, "'gone.csv'.*no such file"),
        ({"task.data": ["~nobody-here/*.csv"]}, {}, "matches no file"),
        ({"budget.trails": [1]}, {}, "budget.trails is not a known key"),
        ({"bugdet.trials": [1]}, {}, "matrix.bugdet.trials .* Did you mean 'budget'"),
        ({"task.kind.more": [1]}, {}, "matrix.task.kind.more"),
        ({"search.seed": []}, {}, "matrix.search.seed is empty"),
        (
            {"search.seed": list(range(40)), "budget.trials": list(range(1, 41))},
            {},
            "1600 studies.*limit of 1,000",
        ),
        ({}, {"schedule": {"cron": "0 25 * * *"}}, r"schedule.cron is '0 25 \* \* \*'"),
        ({}, {"schedule": {"cron": "* * * * * *"}}, "five fields"),
        ({}, {"schedule": {"cron": "0 0 30 2 *"}}, "schedule.cron"),
        (
            {},
            {"schedule": {"cron": "0 2 * * *", "timezone": "America/NewYork"}},
            "schedule.timezone .* America/New_York",
        ),
    ],
)
def test_a_bad_sweep_is_refused_by_name_with_nothing_created(workspace, matrix, keys, words):
    local = workspace.local()
    path = workspace.write(
        sweep_of(market_study(), matrix, **{"schedule": {"cron": "0 2 * * *"}} | keys)
    )
    for submit in (local.submit_sweep_file, local.add_schedule_file):
        with pytest.raises(InputError, match=words):
            submit(path)
    assert not workspace.home.exists()


def test_sweep_run_resumes_and_a_failed_study_stops_no_other(workspace):
    workspace.configure(
        trainers={"good": {"command": trainer(pause=0.1)}, "bad": {"command": trainer("raise")}}
    )
    spec = sweep_of(
        toy_study(task=named("good")), {"task.trainer": ["bad", "good"], "search.seed": [1, 2]}
    )
    path, local = workspace.write(spec), workspace.local()
    local.submit_sweep_file(path)
    run = workspace.start("sweep", "run", path)
    wait_for(lambda: local.study("batch-good-1").trials.complete)
    run.send_signal(signal.SIGINT)
    run.communicate(timeout=20)
    assert (run.returncode, local.sweep("batch").state) == (130, "paused")

    sweep = workspace.json("sweep", "run", path, status=1)
    assert (sweep["state"], sweep["run"]) == ("finished", 1)
    assert [(s["state"], s["trials"]["running"]) for s in sweep["studies"]] == [
        ("finished", 0)
    ] * 2 + [("failed", 0)] * 2
    with pytest.raises(InputError, match=r"differs in matrix\.search\.seed"):
        local.submit_sweep_file(workspace.write(spec | {"matrix": {}}))
    spec["study"]["budget"]["trials"] = 5
    assert local.submit_sweep_file(workspace.write(spec)).state == "queued"


def test_a_glob_of_markets_gives_a_leaderboard_and_fresh_bars_the_next_run(workspace, page):
    (workspace.folder / "in").mkdir()
    for seed, name in enumerate(("spy", "=q q")):
        frame(1_000 + 50 * seed, seed).to_csv(workspace.folder / f"in/{name}.csv", index=False)
    study = market_study(data="in/*.csv", budget={"trials": 1}, finalists={"count": 1, "seeds": 1})
    path, local = workspace.write(sweep_of(study, {}, warm_start=True)), workspace.local()
    printed = workspace.hpo("sweep", "run", path).stdout
    assert "corrected" in printed and "tested on different periods" in printed
    rows = list(
        csv.DictReader(
            io.StringIO(workspace.hpo("sweep", "show", "batch", "--csv", "-o", "board.html").stdout)
        )
    )
    assert {row["study"] for row in rows} == {"batch-spy", "batch-q_q"}
    assert all(row["corrected_verdict"] for row in rows)
    page.goto((workspace.folder / "board.html").as_uri())
    page.wait_for_selector("#intervals .errorbar", state="attached")
    for row in rows:
        period = f"{row['test_start'][:10]} to {row['test_end'][:10]}"
        assert period in printed and period in page.inner_text("table")

    assert local.submit_sweep_file(path).run == 1
    frame(seed=9).to_csv(workspace.folder / "in/spy.csv", index=False)
    again = local.submit_sweep_file(path)
    assert (again.run, local.stored("batch-spy-run2").plan.warm_start.source) == (2, "batch-spy")
    assert all(entry.previous_verdict and entry.best is None for entry in again.studies)


def test_a_marginal_edge_does_not_survive_the_correction(workspace):
    local = workspace.local()
    local.submit_sweep_file(
        workspace.write(sweep_of(market_study(), {"search.seed": list(range(20))}))
    )
    with local.context.database.reading() as connection:
        run = sweeps.run(connection, "batch")
        studies = sweeps.studies_of(connection, run)
    for study, (score, p_value) in zip(studies, [(1, 0.02), (2, 0.002)], strict=False):
        test = MarketTestResult.model_construct(score=score, low=0, high=3, p_value=p_value)
        study.result = Result.model_construct(verdict="edge", test=test)
    top = sweep_document(run, studies, {}).studies[:3]
    assert [(e.corrected_verdict, e.corrected_p_value) for e in top] == [
        ("edge", 0.04),
        ("no_edge", 0.38),
        (None, None),
    ]


def test_sweeps_over_rest_and_through_server(workspace):
    running = Service(workspace, workers=0).ready()
    http, spec = (
        running.http,
        sweep_of(market_study(), {"task.data": ["*.csv"], "search.seed": [1, 2]}),
    )
    assert [
        http.post("/v1/sweeps", json=each).status_code
        for each in (spec, spec, spec | {"matrix": {}})
    ] == [201, 200, 409]
    assert (
        http.post("/v1/sweeps", json=sweep_of(market_study(data="../*/*.csv"), {})).status_code
        == 422
    )
    assert [
        http.post(f"/v1/sweeps/batch/{verb}").json()["state"]
        for verb in ("pause", "resume", "cancel")
    ] == ["paused", "queued", "cancelled"]
    assert http.delete("/v1/sweeps/batch").status_code == 204
    assert running.client.studies().items == []

    uploaded = running.client.submit_sweep_file(workspace.write(spec))
    assert [entry.cell for entry in uploaded.studies] == ["bars-1", "bars-2"]
    assert workspace.json("sweep", "list", HPO_SERVER=running.url)[0]["name"] == "batch"
