"""One service and one browser for all the pages, since each takes seconds to start."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.markets import frame
from tests.support.product import TRAINERS, Service, Workspace, trainer

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    frame().to_csv(folder / "bars.csv", index=False)
    trainers = TRAINERS | {"broken": {"command": trainer("raise")}}
    with closing(Workspace(folder, trainers=trainers)) as workspace:
        running = Service(workspace, 1, "writer", HPO_READ_TOKEN="reader").ready()
        running.workspace = workspace
        yield running
        assert running.stop() == 0
        assert "Traceback" not in running.log.read_text()
