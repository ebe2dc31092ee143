"""Stalls cost nothing, no wait is endless, and the service says when it cannot work."""

import json
import shutil
import time
from contextlib import ExitStack, closing

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text, update

from hpo.controller import stages
from hpo.schemas.ask_tell import FinalReport
from hpo.service import external, outside
from hpo.storage import queries, schema
from hpo.storage.change import changing
from tests.studies.test_gym_studies import gym_study
from tests.support.environments import EXAMPLES
from tests.support.faults import Proxy, frozen, is_alive
from tests.support.product import Service, named, toy_study, trainer, wait_for
from trials.gym.final_test import FIRST_TEST_SEED


def epochs_of(local, name="toy"):
    return sum(len(trial.epochs) for trial in local.trials(name, 1_000).items)


def wait_for_progress(local):
    before = epochs_of(local)
    wait_for(lambda: epochs_of(local) > before + 1)


def end_sessions(postgres, workspace, spared=None):
    pid = spared.scalar(text("SELECT pg_backend_pid()")) if spared else 0
    ours = f"datname = '{workspace.db.rpartition('/')[2]}' AND pid <> {pid}"
    postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {ours}")


def test_time_in_which_it_could_not_run_counts_against_nothing(on_postgres, postgres):
    on_postgres.configure(limits={"wait_seconds": 2})
    spec = toy_study(task=named("slow"), finalists={"count": 2, "seeds": 1})
    spec["budget"] = {"time": "9s", "epoch_time": "2.5s", "trial_time": "3s"}
    local = on_postgres.local()
    local.submit_file(path := on_postgres.write(spec))
    run = on_postgres.start("run", path, "--workers", 2, "--json")
    for victims in (lambda: [psutil.Process(run.pid)], on_postgres.processes, postgres.processes):
        wait_for_progress(local)
        with frozen(victims()):
            time.sleep(3.5)
    study = json.loads(run.communicate(timeout=100)[0])

    assert study["state"] == "finished" and study["result"]["validation"]["seeds"]
    trials = local.trials("toy", 1_000).items
    assert {trial.reason for trial in trials} <= {None, "outperformed", "budget"}
    assert max(trial.seconds for trial in trials) < 3


def test_outside_workers_lose_neither_budget_nor_lease_while_no_service_answers(on_postgres):
    local = on_postgres.local()
    budget = {"time": "20s", "epoch_time": "20s"}
    local.submit_file(on_postgres.write(toy_study(task={"kind": "external"}, budget=budget)))
    external.ask(local.context, "toy")
    with changing(local.context.database, "toy") as change:  # As it would be 25 s later.
        (trial,) = queries.every_run(change.flushed(), change.study)
        change.study.progress.clock -= 25
        trial.attempts.lease_expires -= 25
        change.save_row(trial)
    outside.end_overdue(local.context)
    told = external.tell(local.context, "toy", 0, FinalReport(attempt=1, score=1))
    assert (told.state, local.study("toy").state) == ("complete", "running")


def test_each_outage_shows_and_the_study_outlives_them_all(on_postgres, postgres):
    on_postgres.configure(limits={"wait_seconds": 1.5})
    local, database = on_postgres.local(), on_postgres.db.rpartition("/")[2]
    local.submit_file(on_postgres.write(toy_study(task=named("slow"), trials=1_000)))

    def readiness(status, words=""):
        def reached():
            answer = service.http.get("/readyz")
            return answer.status_code == status and words in answer.text

        return wait_for(reached, 30)

    def gauge(name):
        families = text_string_to_metric_families(service.http.get("/metrics").text)
        return next(each.samples[0].value for each in families if each.name == name)

    def read_only(setting):
        postgres.execute(f"ALTER DATABASE {database} SET default_transaction_read_only = {setting}")

    with closing(Proxy(postgres.port)) as proxy:
        url = proxy.url(on_postgres.db)
        service = Service(on_postgres, 1, "admin", HPO_DB=url, HPO_READ_TOKEN="reader").ready()
        wait_for_progress(local)

        proxy.dropping = True
        readiness(503, "database")
        proxy.dropping = False
        wait_for_progress(local)
        readiness(200)

        restarts = gauge("hpo_controller_restarts")
        with frozen(on_postgres.processes("hpo.server.background")):
            readiness(503, "controller has not answered")
            assert (gauge("hpo_controller_up"), gauge("hpo_database_up")) == (0, 1)
            readiness(200)
            wait_for_progress(local)
        assert (gauge("hpo_controller_up"), gauge("hpo_controller_restarts")) == (1, restarts + 1)

        read_only("on")
        end_sessions(postgres, on_postgres)
        readiness(503, "takes no writes")
        assert gauge("hpo_database_up") == 0
        to_admin = service.http.post("/v1/studies/toy/pause")
        assert (to_admin.status_code, str(proxy.port) in to_admin.text) == (503, True)
        read_only("off")
        readiness(200)
        wait_for_progress(local)

        postgres.stop()
        to_reader = service.http.get("/v1/studies", headers={"Authorization": "Bearer reader"})
        postgres.start()
        assert to_reader.status_code == 503
        assert not any(word in to_reader.text for word in ("127.0.0.1", database, "postgresql"))
        assert service.stop() == 0
    assert {t.reason for t in local.trials("toy", 1_000).items} <= {None, "outperformed"}


def test_a_plain_sql_error_is_not_called_an_outage(on_both):
    with on_both.context().database.writing() as connection:
        connection.execute(text("ALTER TABLE hpo_studies RENAME COLUMN message TO other"))
    said = on_both.hpo("studies", status=1).stderr
    assert "refused a statement" in said and "message" in said
    assert "Traceback" not in said and "is running" not in said


def test_a_deleted_sqlite_file_takes_no_write_in_silence(workspace):
    service = Service(workspace, workers=0).ready()
    service.client.submit(toy_study("before", {"kind": "external"}))
    (workspace.home / "hpo.db").unlink()
    refused = service.http.post("/v1/studies", json=toy_study("after", {"kind": "external"}))
    assert (refused.status_code, "was deleted or replaced" in refused.text) == (503, True)
    assert service.http.get("/readyz").status_code == 503


def test_a_test_that_hangs_fails_its_study_which_can_be_resumed(on_postgres, monkeypatch):
    monkeypatch.setattr(stages, "_TEST_MARGIN", 0)
    shutil.copy(EXAMPLES / "bit_flip.py", own := on_postgres.folder / "mine.py")
    (hang := on_postgres.folder / "hang").touch()
    own.write_text(f"""{own.read_text()}
import os, time
_reset = BitFlip.reset
def reset(self, *, seed=None, options=None):
    while seed == {FIRST_TEST_SEED} and os.path.exists({str(hang)!r}):
        time.sleep(0.1)
    return _reset(self, seed=seed)
BitFlip.reset = reset
""")
    spec = gym_study("mine:BitFlip-v0", {"kwargs": {"bits": 3}}, finalists={"count": 1, "seeds": 1})
    study, _ = on_postgres.run(spec | {"budget": {"trials": 1, "epoch_time": "3s"}}, workers=1)
    assert study.state == "failed" and "test could not be run: it took over 3 s" in study.error
    hang.unlink()
    on_postgres.local().resume("gym")
    on_postgres.drive(workers=1)
    assert on_postgres.local().study("gym").result.test


def test_a_frozen_runs_trainer_and_its_successors_never_share_a_folder(on_postgres, postgres):
    task = {"kind": "command", "command": trainer("careful", 0.3)}
    spec = toy_study(task=task, trials=1, training={"epochs": 8})
    local = on_postgres.local()
    local.submit_file(path := on_postgres.write(spec))
    run = on_postgres.start("run", path, "--workers", 1)
    wait_for_progress(local)
    with ExitStack() as freeze:
        with local.context.database.writing() as connection:  # As it would be 12 s later.
            connection.execute(update(schema.studies).values(lease_expires=0))
            freeze.enter_context(frozen(on_postgres.processes()))
            end_sessions(postgres, on_postgres, spared=connection)
        assert "Nothing is training it" in local.study("toy").message
        on_postgres.drive(workers=1)
    run.communicate(timeout=60)

    trial, log = local.trial("toy", 0), local.log("toy", 0)
    folders = [line for line in log.splitlines() if line.startswith("folder ")]
    assert len(set(folders)) == len(folders) == trial.attempts == 2
    assert "attempt 2, from epoch 1," not in log and trial.state == "complete"
    (kept,) = on_postgres.home.glob("studies/*/*/checkpoints*")
    assert (run.returncode, f"folder {kept}") == (0, folders[1])


@pytest.mark.parametrize("victims", [["hpo.backends.worker"], ["hpo.backends.worker", "hpo run"]])
def test_a_trainers_daemon_does_not_outlive_a_kill(on_postgres, victims):
    local = on_postgres.local()
    task = {"kind": "command", "command": trainer("daemon", 0.2)}
    local.submit_file(path := on_postgres.write(toy_study(task=task, trials=1)))
    run = on_postgres.start("run", path, "--workers", 1)
    wait_for(lambda: local.trials("toy").items and "daemon " in local.log("toy", 0))
    daemon = int(local.log("toy", 0).partition("daemon ")[2].split()[0])
    doomed = [process for name in victims for process in on_postgres.processes(name)]
    with frozen(doomed):
        for process in doomed:
            process.kill()
    run.communicate(timeout=60)
    on_postgres.drive(workers=1)
    assert local.trial("toy", 0).state == "complete" and not is_alive(daemon)
