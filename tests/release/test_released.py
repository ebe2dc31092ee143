"""What each release stored still opens, and the names that it offered are still there."""

import io
import json
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import optuna
import pandas as pd
import pytest
from sqlalchemy import text

import hpo
from hpo.client import ConflictError
from hpo.service import lifecycle
from hpo.storage.migrate import upgrade
from hpo.storage.schema import REVISION
from tests.release.names import public_names
from tests.release.record import OPERATOR, documents, go_on, tune
from tests.support.product import Service, Workspace
from trials.common.choices import as_scalar

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/names.json"))
# Processors round differently, and a run on one machine is here compared with another's.
ROUNDING = {"rel": 1e-6, "abs": 1e-9}
RECORDED = datetime(2026, 12, 30, 8, 30, tzinfo=UTC)


def unpack(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")


def read(path):
    return json.loads(path.read_text())


def assert_holds(found, released, path=""):
    """Later releases may add keys to a document, but each released key keeps its value."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in found, f"{path}.{key} has gone"
            assert_holds(found[key], value, f"{path}.{key}")
    elif isinstance(released, list):
        assert len(found) == len(released), path
        for place, pair in enumerate(zip(found, released, strict=True)):
            assert_holds(*pair, f"{path}[{place}]")
    elif isinstance(released, float):
        assert found == pytest.approx(released, **ROUNDING), path
    else:
        assert found == released, path


def since_baskets(test):
    """Marks a test of formats that the first release did not have."""
    later = [each for each in RELEASES if each.name != "5b33c7e"]
    return pytest.mark.parametrize("release", later, ids=lambda path: path.name, indirect=True)(
        test
    )


def restored(release, folder, postgres=None):
    unpack(release / ("postgres.tar.xz" if postgres else "sqlite.tar.xz"), folder)
    db = postgres and postgres.new_database()
    if postgres:
        restore = [postgres.binaries / "psql", "-v", "ON_ERROR_STOP=1", "-f", folder / "dump.sql"]
        subprocess.run([*restore, db], check=True, capture_output=True)
    return closing(Workspace(folder, db, **OPERATOR))


def bring_up_to_date(workspace):
    with closing(workspace.context().connect()) as database:
        upgrade(database)


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(params=["sqlite", "postgres"])
def as_released(request, release, tmp_path):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with restored(release, tmp_path, postgres) as workspace:
        yield workspace


@pytest.fixture
def upgraded(as_released):
    bring_up_to_date(as_released)
    return as_released


@pytest.fixture(scope="module")
def policies(release, tmp_path_factory):
    unpack(release / "policies.tar.xz", folder := tmp_path_factory.mktemp("policies"))
    return folder / "policies"


@pytest.mark.parametrize("release", RELEASES[:1], ids=["5b33c7e"], indirect=True)
def test_it_waits_for_db_upgrade_which_mends_what_other_tools_deleted(as_released):
    with closing(as_released.context().connect()) as database:
        url = database.url.render_as_string(hide_password=False)
        optuna.delete_study(study_name="command", storage=url)
        with database.writing() as connection:
            newest = connection.scalar(text("SELECT max(id) FROM hpo_studies"))
            connection.execute(text(f"DELETE FROM hpo_studies WHERE id = {newest}"))
    local = as_released.local()
    with pytest.raises(hpo.InputError, match="hpo db upgrade"):
        local.studies()
    assert as_released.json("db", "upgrade")["revision"] == REVISION

    stages = {study.name: study.stage for study in local.studies().items}
    assert [stages[name] for name in ("in-mid-trial", "in-finalists", "command")] == [
        "search",
        "finalists",
        "done",
    ]
    assert len(local.trials("command").items) == 14
    assert optuna.load_study(study_name="command", storage=url).direction.name == "MINIMIZE"
    local.submit_file(as_released.write(local.study("gym").spec | {"name": "new"}))
    assert local.stored("new").id > newest


@since_baskets
def test_its_cancelled_trials_are_counted_apart_from_the_pruned(as_released):
    pruned = "SELECT * FROM hpo_trials WHERE role = 'search' AND state = 'pruned'"
    with closing(as_released.context().connect()) as database, database.writing() as connection:
        row = connection.execute(text(pruned)).first()
        body = json.dumps(json.loads(row.body) | {"reason": "cancelled"})
        connection.execute(
            text(
                "UPDATE hpo_trials SET reason = 'cancelled', body = :body "
                "WHERE study_id = :study_id AND role = :role AND number = :number"
            ),
            row._asdict() | {"body": body},
        )
    bring_up_to_date(as_released)
    local = as_released.local()
    counts = {local.stored(s.name).id: s.cancelled for s in local.studies().items if s.cancelled}
    assert counts == {row.study_id: 1}


def test_every_study_opens_whole_and_is_reported_and_exported(upgraded):
    local, stored = upgraded.local(), read(upgraded.folder / "stored.json")
    assert_holds(documents(local), stored)
    url = local.context.database.url.render_as_string(hide_password=False)
    for name, study in stored["studies"].items():
        assert f"<h1>{name}</h1>" in local.report(name)
        assert len(local.events(name)) == study["last_event"]
        stock = optuna.load_study(study_name=name, storage=url).trials
        params = [{k: as_scalar(v) for k, v in t["params"].items()} for t in stored["trials"][name]]
        assert [trial.params for trial in stock] == params
    assert 'id="equity"' in local.report("market")
    assert '{"epoch": 1' in local.log("command", 0)

    def exported(name):
        local.write_policy(name, packed := io.BytesIO())
        zipfile.ZipFile(packed).extractall(folder := upgraded.folder / "exported" / name)
        return folder

    test = stored["studies"]["market"]["result"]["test"]
    trading = hpo.load_policy(exported("market"))
    predicted = trading.predict(upgraded.folder / "bars.csv", start=test["start"])
    assert predicted.sharpe == pytest.approx(test["score"], **ROUNDING)
    assert hpo.load_policy(exported("gym")).act([0, 0, 0, 0]) in (0, 1)
    assert (exported("command") / "model.txt").read_text().isdigit()


def assert_went_on(name, stored, found, released):
    """What had ended stays as it was. How the search goes on is this release's choice."""
    ended = [trial for trial in stored["trials"][name] if trial["state"] != "running"]
    assert_holds([found["trials"][name][trial["number"]] for trial in ended], ended)
    assert len(found["trials"][name]) == len(released["trials"][name])
    assert found["studies"][name]["state"] == "finished"


def test_studies_resume_and_extend(upgraded):
    local = upgraded.local()
    stored, released = (read(upgraded.folder / f"{name}.json") for name in ("stored", "continued"))
    go_on(upgraded)
    found = documents(local)
    for name in ("command", "in-finalists", "market", "gym"):
        assert_went_on(name, stored, found, released)
        assert found["studies"][name]["result"]["validation"]["seeds"]
        assert found["trials"][name][-1]["epochs"]
    winners = (each["studies"]["in-finalists"]["result"]["trial"] for each in (found, released))
    assert len(set(winners)) == 1
    assert all(found["studies"][name]["result"]["test"]["seeds"] for name in ("market", "gym"))
    earlier_tests = [
        each["studies"]["market"]["result"]["earlier_tests"] for each in (found, stored)
    ]
    assert earlier_tests[0] == earlier_tests[1] + 1

    (paused,), (resumed,), (expected,) = (
        each["trials"]["in-mid-trial"] for each in (stored, found, released)
    )
    done = len(paused["epochs"])
    assert 0 < done < len(resumed["epochs"]) == len(expected["epochs"])
    assert f"attempt 2, from epoch {done + 1}," in local.log("in-mid-trial", 0)
    assert resumed["epochs"][done]["loss"] == pytest.approx(expected["epochs"][done]["loss"], 0.02)


@since_baskets
def test_baskets_environments_scripts_and_functions_go_on(upgraded):
    local = upgraded.local()
    stored, released = (read(upgraded.folder / f"{name}.json") for name in ("stored", "continued"))
    for name in ("basket", "own-gym"):
        study = local.stored(name)
        assert not study.plan.task.damaged_inputs(local.context.home.study(study.uid).path)
        local.write_policy(name, packed := io.BytesIO())
        assert "policy.json" in zipfile.ZipFile(packed).namelist()
    replay = local.replay("basket", 0)
    assert (replay["task"]["no_trade_band"], replay["space"]["kept_tilt"]) == (0, 1)
    go_on(upgraded)
    found = documents(local)
    for name in ("script", "plan-2", "basket"):
        assert_went_on(name, stored, found, released)
        assert found["trials"][name][-1]["score"] is not None
    assert found["studies"]["script"]["settings"]["score"] == "best"
    assert found["studies"]["basket"]["result"]["test"]["instruments"]

    values = [trial.value for trial in tune(upgraded, 4).trials]
    assert values[:3] == [trial["score"] for trial in stored["trials"]["function"]] and values[3]


@pytest.mark.parametrize("release", RELEASES[:1], ids=["5b33c7e"], indirect=True)
def test_a_command_from_before_placeholders_keeps_its_braces(as_released):
    code = "import json, sys; print(json.dumps(dict(epoch=1, score=len(sys.argv[1]))))"
    with closing(as_released.context().connect()) as database, database.writing() as connection:
        plan = json.loads(
            connection.scalar(text("SELECT plan FROM hpo_studies WHERE name = 'command'"))
        )
        plan["command"]["command"] = [sys.executable, "-c", code, "{seed}"]
        changing = text("UPDATE hpo_studies SET plan = :plan WHERE name = 'command'")
        connection.execute(changing, {"plan": json.dumps(plan)})
    bring_up_to_date(as_released)
    local = as_released.local()
    lifecycle.extend(local.context, "command", {"trials": 15})
    as_released.drive(lambda: local.study("command").trials.ended == 15, workers=1)
    assert local.trial("command", 14).epochs[0].score == len("{seed}")


def test_a_schedule_fires_again_and_a_sweep_is_extended_and_deleted(upgraded):
    local = upgraded.local()
    with pytest.raises(ConflictError, match="no files to go on from"):
        local.resume("nightly-gone")
    assert local.trigger_schedule("nightly", force=True).runs == 2
    written = local.sweep("batch").spec
    written["study"]["budget"]["trials"] += 1
    local.submit_sweep_file(upgraded.write(written))
    upgraded.drive(lambda: {local.sweep(n).state for n in ("batch", "nightly")} == {"finished"})
    assert [study.trials.total for study in local.sweep("batch").studies] == [3, 3]
    winner = local.study("nightly-bars").result.params
    assert local.trial("nightly-bars-run2", 0).params == winner
    local.delete_sweep("nightly")
    assert [sweep.name for sweep in local.sweeps().items] == ["batch"]


@pytest.mark.parametrize("agent", ["rainbow", "ppo", "impala"])
def test_exported_policies_act_as_they_did(policies, agent, monkeypatch):
    # An order says how old its bars are, so it is asked for on the day of its recording.
    monkeypatch.setattr(
        "trials.market.live.provenance.time", SimpleNamespace(time=RECORDED.timestamp)
    )
    did = read(policies / f"gym-{agent}.json")
    playing = hpo.load_policy(policies / f"gym-{agent}")
    assert [playing.act(each) for each in did["observations"]] == did["actions"]

    did = read(policies / f"market-{agent}.json")
    predicted = hpo.load_policy(policies / f"market-{agent}").predict(policies.parent / "bars.csv")
    assert_holds(vars(predicted.order), did["order"])
    rows = pd.read_csv(policies / f"market-{agent}.csv")
    found = pd.read_csv(io.StringIO(predicted.table.to_csv(index=False)))
    pd.testing.assert_frame_equal(found[list(rows)], rows)


@since_baskets
def test_policies_of_baskets_and_of_images_act_as_they_did(policies):
    did = read(policies / "own-gym.json")
    playing = hpo.load_policy(policies / "own-gym")
    assert_holds([playing.act(each).tolist() for each in did["observations"]], did["actions"])

    rows, files = pd.read_csv(policies / "basket.csv"), str(policies.parent / "bars" / "*.csv")
    table = hpo.load_policy(policies / "basket").predict(files).table
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(table.to_csv(index=False))), rows)
    versions = [read(policies / name / "policy.json") for name in ("basket", "own-gym")]
    assert [each["format_version"] for each in versions] == [2, 3]


def test_no_released_name_has_gone(release, tmp_path):
    with restored(release, tmp_path) as workspace:
        bring_up_to_date(workspace)
        unpack(release / "policies.tar.xz", tmp_path)
        service = Service(workspace, workers=0).ready()
        names = public_names(workspace, service)
        for part, released in read(release / "names.json").items():
            # The record has that module, but no release's manual shows it.
            gone = {name for name in released if ".maths.verdict." not in name} - set(names[part])
            assert sorted(name for name in gone if not name.endswith(": keys)")) == []  # `**keys`
        manifests = (tmp_path / name / "policy.json" for name in ("named", "policies/market-ppo"))
        assert set(read(next(manifests))) >= set(read(next(manifests)))

        service.client.tell("external", service.client.ask("external"), score=0.7)
        study = service.client.study("external")
        assert (study.state, study.best.score) == ("finished", 0.7)
        assert service.client.dataset("uploaded").bars == 400
