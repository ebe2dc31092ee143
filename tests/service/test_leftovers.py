"""What a kill leaves is cleared away, and nothing else is."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from hpo.service.context import Context
from hpo.service.running import clear_leftovers
from tests.support.markets import frame
from tests.support.product import Service, Workspace, market_study, named, toy_study, wait_for

_KILLED_AT = """
import os, sys
from pkgutil import resolve_name
from hpo.cli.app import main
module, name = sys.argv.pop(1).split(":")
setattr(resolve_name(module), name, lambda *_: os.kill(os.getpid(), 9))
main()"""


def killed_at(workspace, function, *arguments):
    command = [sys.executable, "-c", _KILLED_AT, function, *arguments]
    assert subprocess.run(command, env=workspace.environment()).returncode == -9


def test_folders_that_a_kill_left_without_a_study_go_and_another_databases_stay(on_postgres):
    def folders():
        return {path.name for path in on_postgres.home.glob("studies/*")}

    local = on_postgres.local()
    for name in ("kept", "deleted"):
        local.submit_file(on_postgres.write(toy_study(name)))
    killed_at(on_postgres, "hpo.storage.change:add_study", "submit", on_postgres.write(toy_study()))
    killed_at(on_postgres, "hpo.service.lifecycle:remove_files", "delete", "deleted")

    clear_leftovers(Context(on_postgres.home))  # As if HPO_DB had been forgotten.
    assert len(folders()) == 3
    clear_leftovers(local.context)
    assert folders() == {local.stored("kept").uid}
    assert not list(on_postgres.home.glob("pending/*"))


def test_an_emptied_database_and_an_unreadable_study_cost_no_file(workspace):
    run = workspace.start("run", workspace.write(toy_study(task=named("slow"), trials=99)))
    wait_for(lambda: list(workspace.home.glob("studies/*/*/checkpoints/*")))
    run.kill()
    run.communicate()
    for statement in (
        "UPDATE hpo_studies SET plan = replace(plan, 'command', 'plugin')",
        "DELETE FROM hpo_studies",
    ):
        assert list(workspace.home.glob("pending/*"))
        with workspace.context().database.writing() as connection:
            connection.exec_driver_sql(statement)
        clear_leftovers(workspace.context())
    assert list(workspace.home.glob("studies/*/*/checkpoints/*"))


def test_half_an_upload_goes_once_its_service_has_died(on_postgres):
    def uploads():
        return list(on_postgres.home.glob("datasets/*"))

    service = Service(on_postgres, workers=0).ready()
    with socket.create_connection(("127.0.0.1", int(service.url.rpartition(":")[2]))) as sender:
        head = "PUT /v1/datasets/half HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"
        sender.sendall(head.encode() + b"Date,Close\n")
        wait_for(uploads)
        clear_leftovers(on_postgres.context())
        assert uploads()
        service.process.kill()
        service.process.wait(10)
    clear_leftovers(on_postgres.context())
    assert not uploads()


@pytest.fixture(scope="module")
def racing(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("racing")
    frame().to_csv(folder / "bars.csv", index=False)
    with closing(Workspace(folder, postgres.new_database())) as workspace:
        yield workspace, Service(workspace, workers=0).ready()


@pytest.mark.parametrize("kind", ["studies", "sweeps", "schedules", "datasets"])
def test_creating_and_deleting_one_name_at_once_is_no_server_error(racing, kind):
    workspace, service = racing
    study = {key: value for key, value in market_study().items() if key != "name"}
    body = {"study": study, "schedule": {"cron": "0 2 1 1 *"}} if kind != "studies" else study

    def request(number):
        if number % 2:
            return service.http.delete(f"/v1/{kind}/{kind}").status_code
        if kind == "datasets":
            bars = (workspace.folder / "bars.csv").read_bytes() + b"\n" * (number % 3)
            return service.http.put(f"/v1/{kind}/{kind}", content=bars).status_code
        return service.http.post(f"/v1/{kind}", json={"name": kind, **body}).status_code

    with ThreadPoolExecutor(8) as pool:
        statuses = set(pool.map(request, range(80)))
    assert {201, 204} <= statuses <= {200, 201, 204, 404, 409}
    request(1)
    assert not [*workspace.home.glob("studies/*"), *workspace.home.glob("datasets/*")]
