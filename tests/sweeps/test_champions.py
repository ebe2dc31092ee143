"""A schedule of a basket, from its first champion to that champion's retirement, and uploads."""

import io
import json
import time
import zipfile

import pytest

from hpo.schemas.errors import NotFoundError
from hpo.sweeps import endings
from hpo.sweeps.schedules import Scheduler
from tests.support.baskets import basket_study, closes, write_files
from tests.support.product import Service
from trials.market.io.builtin import planted

LEARNS = {
    "budget": {"trials": 1},
    "training": {"steps": 9_000, "epochs": 1, "steps_per_update": 16, "width": 16},
    "space": {"learning_rate": 3e-3, "batch_size": 64, "dueling_hidden_dim": 16},
    "finalists": {"count": 1, "seeds": 1},
}


@pytest.fixture(scope="module")
def service(module_workspace):
    running = Service(module_workspace, workers=0).ready()
    yield running
    running.stop()


@pytest.mark.usefixtures("warm_orders")
def test_a_champion_is_served_scored_kept_and_retired(module_workspace, service, page):
    workspace, local = module_workspace, module_workspace.local()
    (workspace.folder / "in").mkdir()

    def run(count, memory):
        for seed, symbol in enumerate("XY"):
            planted(1_500, memory, seed)[:count].to_csv(
                workspace.folder / f"in/{symbol}.csv", index=False
            )
        if count == 1_400:
            study = {"task": {"kind": "market", "data": ["in/*.csv"]}, **LEARNS}
            timetable = {"cron": "0 2 1 1 *", "champion_age": "10d"}
            spec = {"name": "nightly", "study": study, "schedule": timetable, "keep": 1}
            local.add_schedule_file(workspace.write(spec))
        local.trigger_schedule("nightly", force=True)
        workspace.drive()
        endings.close_runs(local.context)
        return local.sweep("nightly").studies[0]

    def served(what):
        answer = service.http.get(f"/v1/schedules/nightly/cells/all/{what}")
        return json.loads(zipfile.ZipFile(io.BytesIO(answer.content)).read("policy.json"))["study"]

    first = run(1_400, 0.35)
    assert first.corrected_verdict == "edge" and first.result.champion is None
    second = run(1_500, 0.35)
    record = second.result.champion
    assert (record.study, record.since, record.bars) == (first.name, first.result.test.end, 100)
    assert record.score > 0 and second.corrected_verdict == "edge"
    for _ in range(2):  # The edge has gone, and so would the champion's files, by `keep`.
        latest = run(1_500, 0)
    assert latest.corrected_verdict == "no_edge" and latest.result.champion.study == second.name
    assert (served("champion"), served("policy")) == (second.name, latest.name)
    assert local.stored(first.name).progress.files_removed
    assert f"champion of all is {second.name}" in workspace.hpo("schedule", "list").stdout
    page.goto(f"{service.url}/schedules/nightly")
    assert page.locator("a[href$='/champion']").inner_text() == "run 2"

    later = Scheduler(workspace.context(), lambda: time.time() + 11 * 86_400)
    assert later.schedule("nightly").champions == []
    with pytest.raises(NotFoundError, match="has no champion"):
        later.champion("nightly", "all")


def test_a_basket_and_its_feature_are_uploaded_under_their_own_symbols(module_workspace, service):
    folder, table = module_workspace.folder / "mine", closes().rename(columns={"A": "BRK.B"})
    write_files(folder, table)
    (table["D"].dropna().diff().dropna().rename("rate")).to_csv(folder / "rates.txt")
    task = {"fee_bps": {"BRK.B": 2, "default": 1}, "features": [{"file": "rates.txt"}]}
    (folder / "study.json").write_text(json.dumps(basket_study("sent", "*.csv", task)))
    study = service.client.submit_file(folder / "study.json")
    assert [each.symbol for each in study.data.instruments] == ["B", "BRK.B", "C", "D"]
    assert not any("spelling" in warning for warning in study.data.warnings)
    service.client.delete("sent")


def test_one_upload_can_hold_a_whole_basket(service):
    table = closes().rename(columns={"C": "CL"})
    answer = service.http.put("/v1/datasets/wide", content=table.to_csv())
    assert len(answer.json()["instruments"]) == 4
    spec = {"name": "wide", "task": {"kind": "market", "dataset": "wide"}}
    assert "task.symbols" in service.http.post("/v1/studies", json=spec).json()["detail"]
    spec["task"]["symbols"] = ["A", "CL"]
    assert len(service.client.submit(spec).data.instruments) == 2
    service.client.delete("wide")
    spec["task"] = {"kind": "market", "data": ["../*/*.csv"]}
    assert "outside the operator's data_dir" in service.http.post("/v1/studies", json=spec).text


@pytest.mark.parametrize("remote", [False, True])
def test_a_nested_list_in_a_matrix_is_one_basket(module_workspace, service, remote):
    folder, name = module_workspace.folder, f"nested-{remote}"
    write_files(folder / "some", closes())
    matrix = {"task.data": [["some/A.csv", "some/B.csv"], "some/[CD].csv"]}
    spec = {"name": name, "study": {"task": {"kind": "market"}}, "matrix": matrix}
    sweeps = service.client if remote else module_workspace.local()
    sweep = sweeps.submit_sweep_file(module_workspace.write(spec))
    assert sorted(len(study.data.instruments) for study in sweep.studies) == [0, 0, 2]
    sweeps.cancel_sweep(name)
    write_files(folder / "some", closes(seed=4))
    again = sweeps.submit_sweep_file(module_workspace.write(spec))
    assert (again.run, {s.cell for s in again.studies}) == (2, {s.cell for s in sweep.studies})
    sweeps.delete_sweep(name)


@pytest.mark.parametrize(("rows", "said"), [(0, "'B' has gone"), (400, "'B' ends at")])
def test_a_baskets_file_that_went_missing_or_was_cut_fails_the_run(workspace, rows, said):
    write_files(workspace.folder / "bars", closes())
    local, study = workspace.local(), {"task": {"kind": "market", "data": ["bars/*.csv"]}}
    local.add_schedule_file(
        workspace.write({"name": "s", "study": study, "schedule": {"cron": "0 2 * * *"}})
    )
    local.trigger_schedule("s")
    local.cancel_sweep("s")
    file = workspace.folder / "bars/B.csv"
    file.write_text("".join(file.read_text().splitlines(True)[:rows])) if rows else file.unlink()
    local.trigger_schedule("s")
    assert said in local.sweep("s").studies[0].error
