"""A schedule from night to night: its orders, its searches, and the files that it refuses."""

import json
import threading
import time
import zipfile
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import hpo
from hpo.schemas.errors import NotFoundError
from hpo.sweeps import endings
from hpo.sweeps.schedules import Scheduler
from tests.support.baskets import closes, write_files
from tests.support.product import Service, finish_queued, toy_study
from tests.sweeps.test_champions import LEARNS
from trials.common.errors import InputError
from trials.market.io.builtin import planted

BARS = {name: planted(1_500, 0.35, seed) for seed, name in enumerate("ab")}


class Nights:
    """A schedule of one cell for each file, under a clock that moves a day at each firing."""

    def __init__(self, workspace, cells="a", task=None, **keys):
        self.workspace, self.local, self.now = workspace, workspace.local(), time.time()
        self.timetable = Scheduler(workspace.context(), lambda: self.now)
        (workspace.folder / "in").mkdir()
        for cell in cells:
            self.save(cell, 1_400)
        study = {"task": {"kind": "market", "data": "in/*.csv", **(task or {})}, **LEARNS}
        self.spec = {"name": "n", "study": study, "schedule": {"cron": "0 2 1 1 *"}, **keys}
        self.timetable.add_schedule_file(workspace.write(self.spec))

    def file(self, cell):
        return self.workspace.folder / f"in/{cell}.csv"

    def save(self, cell, end, first=0):
        BARS[cell][first:end].to_csv(self.file(cell), index=False)

    def fire(self, *, train=False, force=False):
        self.now += 86_400
        firing = self.timetable.trigger_schedule("n", force=force).firings[0]
        self.workspace.drive() if train else self.finish()
        endings.close_runs(self.local.context)
        return firing

    def finish(self):
        finish_queued(self.local, "n")

    def searched(self):
        return sorted(e.cell for e in self.local.sweep("n").studies if e.state != "failed")

    def champion(self, cell):
        name = self.timetable.champion("n", cell)
        if not (folder := self.workspace.folder / name).exists():
            with folder.with_suffix(".zip").open("wb") as file:
                self.local.write_policy(name, file)
            zipfile.ZipFile(folder.with_suffix(".zip")).extractall(folder)
        return folder


@pytest.mark.usefixtures("warm_orders")
def test_forty_nights_search_twice_and_each_ends_with_the_champions_orders(workspace):
    nights, searches = Nights(workspace, keep=1), []
    for night in range(40):
        nights.save("a", 1_400 + night - 30 * (night == 20))
        if invalid := {12: "no such file", 13: "no such file", 20: "half written"}.get(night):
            before = nights.timetable.orders("n", "a")
            nights.file("a").unlink() if night < 20 else None
        firing = nights.fire(train=True)
        searches += [night] * (firing.outcome == "started")
        given = nights.timetable.orders("n", "a")
        if invalid:
            assert (
                firing.outcome == "failed" and invalid in firing.reason and invalid in given.problem
            )
            assert (given.time, given.orders) == (before.time, before.orders)
            continue
        order = asdict(hpo.load_policy(nights.champion("a")).predict(nights.file("a")).order)
        assert given.orders[0].model_dump() == {
            key: list(value) if key == "warnings" else value
            for key, value in order.items()
            if "units" not in key
        }
        assert given.time[:10] == f"{BARS['a']['Date'][1_399 + night]:%F}" and not given.problem
        assert (given.study, given.record.bars) == (("n-a", "n-a-run2")[night >= 30], night % 30)
    assert searches == [0, 30]
    printed = workspace.json("predict", nights.champion("a"), nights.file("a"))["order"]
    assert (printed["target"], printed["size"]) == (given.orders[0].target, given.orders[0].size)


def test_orders_reach_the_route_the_page_and_the_webhook_and_outlast_a_missing_file(
    workspace, page
):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append(body | {"key": self.headers["Idempotency-Key"]})
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as hook:
        threading.Thread(target=hook.serve_forever, args=[0.01], daemon=True).start()
        workspace.configure(webhook=f"http://127.0.0.1:{hook.server_port}/")
        nights = Nights(workspace, "ab", keep=1)
        for end in (1_400, 1_401, 1_401):
            nights.save("a", end)
            nights.fire(train=True)
            endings.deliver_webhooks(nights.local.context)
        hook.shutdown()
    assert [each["event"] for each in received] == ["run", "orders"]
    assert received[0]["key"] != received[1]["key"] and len(received[1]["studies"]) == 2
    target = received[1]["orders"][0]["orders"][0]["target"]
    assert f"are {target:+.4f}" in received[1]["text"]

    workspace.configure()
    service = Service(workspace, workers=0).ready()
    assert service.http.get("/v1/schedules/n/cells/a/orders").json() == received[1]["orders"][0]
    page.goto(f"{service.url}/schedules/n")
    assert f"{target:+.4f}" in page.locator("#orders td").all_inner_texts()

    nights.file("a").unlink()
    assert "no such file" in workspace.hpo("schedule", "trigger", "n", status=1).stderr
    for _ in range(3):
        nights.timetable.trigger_schedule("n", force=True)
        nights.finish()
        endings.close_runs(workspace.context())
    assert "missing" in service.client.orders("n", "a").problem
    assert service.http.get("/v1/schedules/n/cells/a/champion").status_code == 200
    nights.spec["study"]["task"]["long_only"] = True
    nights.timetable.add_schedule_file(workspace.write(nights.spec))
    given = nights.timetable.trigger_schedule("n").orders[1]
    assert given.orders == [] and "before task.long_only changed" in given.problem
    nights.now += 100 * 86_400
    with pytest.raises(NotFoundError, match="has no champion"):
        nights.timetable.orders("n", "a")


@pytest.mark.parametrize(
    "split", [[0.6, 0.2, 0.2], {"validation": "2022-06-01", "test": "2023-06-01"}]
)
def test_new_bars_start_no_search_but_other_changes_do(workspace, split):
    nights = Nights(workspace, "ab", {"split": split})
    nights.fire()
    for cell in "ab":
        nights.save(cell, 1_410)
    assert "only new bars have come since run 1" in nights.fire().reason
    revised = BARS["a"][:1_411].copy()
    revised.loc[700, "Volume"] += 1
    revised.to_csv(nights.file("a"), index=False)
    assert (nights.fire().run, nights.searched()) == (2, ["a"])
    assert (nights.fire(force=True).run, nights.searched()) == (3, ["a", "b"])
    nights.timetable.add_schedule_file(workspace.write(nights.spec | {"warm_start": True}))
    assert (nights.fire().run, nights.searched()) == (4, ["a", "b"])
    nights.spec["schedule"]["retune"] = "2d"
    nights.timetable.add_schedule_file(workspace.write(nights.spec | {"warm_start": True}))
    nights.save("b", 1_420)
    assert ([nights.fire().run for _ in range(3)], nights.searched()) == ([None, 5, None], ["b"])


def test_a_basket_whose_files_only_gain_bars_starts_no_search(workspace):
    table = closes()
    table.iloc[:795, 1] = None  # It gains its 300th bar, and joins the basket.
    write_files(workspace.folder / "some", table[:-10])
    nights = Nights(workspace, task={"data": ["some/*.csv"]})
    nights.fire()
    write_files(workspace.folder / "some", table)
    assert "only new bars" in nights.fire().reason


def test_a_cut_file_is_refused_however_it_was_cut_and_however_long_it_stays_so(workspace):
    nights = Nights(workspace, "ab")
    nights.fire()
    nights.save("a", 1_420)
    nights.fire()
    for first, end in ((0, 1_410), (5, 1_410), (900, 1_421)):
        nights.save("a", end, first)
        assert "half written" in nights.fire().reason
    nights.save("a", 1_300)
    for night in range(1, 13):
        nights.save("b", 1_400 + night, night)
        firing = nights.fire()
        assert (firing.run, nights.searched(), len(firing.problems)) == (night + 1, ["b"], 1)
    assert (nights.fire(force=True).run, nights.searched()) == (14, ["a", "b"])
    assert nights.fire().outcome == "skipped"


def test_a_features_file_that_was_cut_is_refused(workspace):
    rates = BARS["b"].set_index("Date")["Volume"]
    rates.to_csv(workspace.folder / "rates.csv")
    nights = Nights(workspace, task={"features": [{"file": "rates.csv"}]})
    nights.fire()
    rates[:-150].to_csv(workspace.folder / "rates.csv")
    assert "'feature rates' ends at" in nights.fire().reason


def test_a_sweep_that_is_run_again_refuses_a_cut_file_unless_forced(workspace):
    nights = Nights(workspace)
    nights.timetable.remove_schedule("n")
    nights.local.submit_sweep_file(path := workspace.write(nights.spec))
    nights.finish()
    nights.save("a", 1_390)
    with pytest.raises(InputError, match=r"In the cell a: .* half written.*--force"):
        nights.local.submit_sweep_file(path)
    assert nights.local.submit_sweep_file(path, force=True).run == 2


def test_a_study_that_took_the_next_name_does_not_block_the_schedule(workspace):
    nights = Nights(workspace)
    nights.local.submit_file(workspace.write(toy_study("n-a")))
    assert nights.fire().run == 1
    assert nights.timetable.newest_study("n", "a").startswith("n-a-")
