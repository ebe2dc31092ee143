import io
import json
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hpo.reporting.comparison import sweep_document
from hpo.schemas.documents import MarketTestResult, Result
from hpo.storage import schema, sweeps
from hpo.storage.change import changing
from hpo.sweeps import endings
from hpo.sweeps.schedules import Scheduler
from tests.support.markets import frame
from tests.support.product import Service, finish_queued, market_study, named, toy_study, wait_for
from trials.common.errors import InputError


class Desk:
    """A schedule over a folder of bars, under a clock that the test moves."""

    def __init__(self, workspace, now, cron="0 2 * * *", zone="UTC", study=None, **keys):
        self.workspace, self.local = workspace, workspace.local()
        self.set_clock(now)
        self.timetable = Scheduler(workspace.context(), lambda: self.now)
        (workspace.folder / "in").mkdir()
        for name in ("a", "b"):
            self.save(name)
        study = {k: v for k, v in (study or market_study(data="in/*.csv")).items() if k != "name"}
        self.spec = {
            "name": "nightly",
            "study": study,
            "schedule": {"cron": cron, "timezone": zone},
            **keys,
        }
        self.timetable.add_schedule_file(workspace.write(self.spec))

    def set_clock(self, now):
        self.now = datetime.fromisoformat(now).timestamp()

    def save(self, name, seed=0):
        (path := self.workspace.folder / f"in/{name}.csv").write_text(
            frame(300, seed).to_csv(index=False)
        )
        return path

    def at(self, now):
        self.set_clock(now)
        self.timetable.fire_due()
        return self.firings()

    def finish_run(self):
        finish_queued(self.local, "nightly")

    def firings(self):
        return self.timetable.schedule("nightly").firings[::-1]


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2026-03-07T12:00Z", ["2026-03-08T07:00:00Z", "2026-03-09T06:30:00Z"]),
        ("30 1 * * *", "2026-10-31T12:00Z", ["2026-11-01T05:30:00Z", "2026-11-02T06:30:00Z"]),
    ],
)
def test_a_time_that_is_skipped_or_repeated_fires_once(workspace, cron, start, expected):
    desk = Desk(workspace, start, cron, "America/New_York")
    for _ in range(48 * 6):
        desk.now += 600
        desk.timetable.fire_due()
    assert [firing.time for firing in desk.firings()] == expected


def test_downtime_gives_one_catch_up_and_skips_are_on_record(on_both):
    desk = Desk(on_both, "2026-01-01T12:00Z")
    assert desk.at("2026-01-02T01:59Z") == []
    desk.at("2026-01-09T12:00Z")
    assert [(f.outcome, f.run) for f in desk.at("2026-01-09T12:01Z")] == [("started", 1)]
    assert desk.timetable.schedule("nightly").next_firing == "2026-01-10T02:00:00Z"

    assert "run 1 is still going" in desk.at("2026-01-10T02:00Z")[-1].reason
    desk.finish_run()
    assert "neither the data nor the sweep" in desk.at("2026-01-11T02:00Z")[-1].reason
    desk.save("a", seed=1)
    desk.timetable.pause_schedule("nightly")
    assert len(desk.at("2026-01-12T03:00Z")) == 3
    desk.timetable.resume_schedule("nightly")
    assert len(desk.at("2026-01-12T04:00Z")) == 3
    assert desk.at("2026-01-13T02:00Z")[-1].run == 2

    desk.local.cancel_sweep("nightly")
    desk.timetable.add_schedule_file(on_both.write(desk.spec | {"warm_start": True}))
    assert desk.timetable.trigger_schedule("nightly").firings[0].run == 3


def test_services_that_race_fire_once(on_postgres):
    desk = Desk(on_postgres, "2026-01-01T12:00Z")
    desk.set_clock("2026-01-02T02:00Z")
    together = threading.Barrier(4)

    def fire(context):
        calls = []

        def clock():
            calls.append(1)
            if len(calls) == 2:  # Each has now read the schedule as due.
                together.wait(30)
            return desk.now

        Scheduler(context, clock).fire_due()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fire, [on_postgres.context() for _ in range(4)]))
    assert (len(desk.firings()), len(desk.local.studies().items)) == (1, 2)
    assert len(list(on_postgres.home.glob("studies/*"))) == 2


KILLED_WHILE_FIRING = """
import os, sys
from pathlib import Path
from hpo.service.context import Context
from hpo.sweeps.schedules import Scheduler
from hpo.sweeps import drafting

add, added = drafting.add_study, []
def add_then_die(connection, study):
    added.append(add(connection, study))
    if len(added) == 2:
        os.kill(os.getpid(), 9)
drafting.add_study = add_then_die
Scheduler(Context(Path(sys.argv[1]), sys.argv[2] or None)).fire_due()
"""


def test_a_kill_in_the_middle_of_a_firing_neither_loses_nor_doubles_a_study(on_both):
    desk = Desk(on_both, "2020-01-01T12:00Z")
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_FIRING, on_both.home, on_both.db or ""]
    )
    assert (killed.returncode, desk.firings(), desk.local.studies().items) == (-9, [], [])
    assert len(desk.at("2020-01-02T02:01Z")) == 1
    assert sorted(study.name for study in desk.local.studies().items) == ["nightly-a", "nightly-b"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.unlink(), "no such file"),
        (lambda path: path.write_text(path.read_text()[:-30]), "half written"),
        (
            lambda path: path.write_text("".join(path.read_text().splitlines(True)[:-20])),
            "half written",
        ),
    ],
)
def test_a_missing_or_half_written_file_fails_its_own_study_alone(workspace, spoil, words):
    desk = Desk(workspace, "2026-01-01T12:00Z")
    desk.at("2026-01-02T02:00Z")
    desk.local.cancel_sweep("nightly")
    spoil(desk.save("a"))
    desk.at("2026-01-03T02:00Z")
    invalid, other = (desk.local.study(f"nightly-{name}-run2") for name in "ab")
    assert (invalid.state, words in invalid.error, other.state) == ("failed", True, "queued")
    desk.finish_run()
    assert desk.at("2026-01-04T02:00Z")[-1].outcome == "skipped"


def test_old_runs_lose_their_files_but_not_their_results(workspace):
    desk = Desk(workspace, "2026-01-01T12:00Z", study=toy_study(trials=1), keep=2)
    for _ in range(3):
        desk.timetable.trigger_schedule("nightly")
        workspace.drive()
        endings.close_runs(desk.local.context)
    assert len(list(workspace.home.glob("studies/*"))) == 2
    assert desk.local.sweep("nightly", 1).studies[0].best
    with pytest.raises(InputError, match="`keep`"):
        desk.local.write_policy("nightly-all", io.BytesIO())


def test_a_real_schedule_fires_serves_its_newest_policy_and_retries_the_webhook(workspace, page):
    received = []

    class FailsOnce(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if len(received) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), FailsOnce) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        workspace.configure(webhook=f"http://127.0.0.1:{hook.server_port}/secret")
        study = {
            k: v
            for k, v in toy_study(task=named("quick"), finalists={"count": 1}).items()
            if k != "name"
        }
        spec = {
            "name": "minutely",
            "study": study,
            "matrix": {"search.seed": [7]},
            "schedule": {"cron": "* * * * *"},
        }
        assert workspace.json("schedule", "add", workspace.write(spec))["next_firing"]
        running = Service(workspace).ready()
        wait_for(lambda: len(received) == 2, 120)
        hook.shutdown()

    assert received[0] == received[1]
    assert (received[0]["name"], received[0]["studies"][0]["state"]) == ("minutely", "finished")
    assert "secret" not in running.log.read_text()
    assert "* * * * *" in workspace.hpo("schedule", "list").stdout
    assert running.client.trigger_schedule("minutely", force=True).runs == 2
    wait_for(
        lambda: (
            running.http.get("/v1/schedules/minutely/cells/7").json()["name"] == "minutely-7-run2"
        )
    )
    policy = running.http.get("/v1/schedules/minutely/cells/7/policy")
    assert zipfile.ZipFile(io.BytesIO(policy.content)).namelist() == ["model.txt"]
    for path, chart in (("schedules", "over_time"), ("sweeps", "intervals")):
        page.goto(f"{running.url}/{path}/minutely")
        page.wait_for_selector(f"#{chart} .main-svg")


def test_a_schedule_counts_only_the_edges_that_survive_the_correction(workspace, monkeypatch):
    (desk := Desk(workspace, "2026-01-01T12:00Z")).at("2026-01-02T02:00Z")
    with workspace.context().database.writing() as connection:
        studies = sweeps.studies_of(connection, sweeps.run(connection, "nightly"))
        for study, p_value in zip(studies, (0.001, 0.06), strict=True):
            test = MarketTestResult.model_construct(score=1, low=0, high=2, p_value=p_value)
            study.result = Result.model_construct(verdict="edge", test=test)
        stored = study.result.model_dump_json(include={"verdict"})
        connection.execute(schema.studies.update().values(result=stored))

    monkeypatch.setattr(sweeps, "studies_of", lambda *_: studies)
    assert ", 1 with an edge" in desk.timetable.schedule("nightly").last_outcome
    with workspace.context().database.reading() as connection:
        run = sweeps.run(connection, "nightly")
    run.body.resting = [f"cell-{number}" for number in range(98)]
    assert min(e.corrected_p_value for e in sweep_document(run, studies, {}).studies) == 0.1


def test_a_schedule_and_another_sweep_never_share_a_name(on_postgres):
    local = on_postgres.local()

    def sweep(name, trials=1, **study):
        study = {k: v for k, v in toy_study(trials=trials, **study).items() if k != "name"}
        return on_postgres.write({"name": name, "study": study, "schedule": {"cron": "0 2 * * *"}})

    local.submit_sweep_file(sweep("first"))
    with pytest.raises(
        InputError, match=r"differs in study\.score\. The schedule would take it over"
    ):
        local.add_schedule_file(sweep("first", score="last"))
    assert local.add_schedule_file(sweep("first", trials=2)).runs == 1

    local.add_schedule_file(sweep("second"))
    with pytest.raises(InputError, match="makes another sweep of this name"):
        local.submit_sweep_file(sweep("second", score="last"))
    assert local.submit_sweep_file(sweep("second")).run == 1


@pytest.mark.parametrize("state", ["failed", "cancelled"])
def test_a_run_that_did_not_finish_is_made_again_on_the_same_data(on_postgres, state):
    desk = Desk(on_postgres, "2026-01-05T01:00Z")
    desk.at("2026-01-05T02:00Z")
    with changing(desk.local.context.database, "nightly-a") as change:
        change.study.state = state
    desk.finish_run()
    assert [firing.run for firing in desk.at("2026-01-06T02:00Z")] == [1, 2]
