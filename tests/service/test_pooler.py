"""The database behind PgBouncer, where no setting outlasts its transaction."""

import pytest
from sqlalchemy import text, update

from hpo.schemas.errors import UnavailableError
from hpo.storage import deadlines, schema
from tests.support.postgres import find_pgbouncer
from tests.support.product import Workspace, toy_study


@pytest.fixture
def pooled(tmp_path, postgres):
    if not find_pgbouncer():
        pytest.skip("PgBouncer is not installed")
    with postgres.pooled(postgres.new_database()) as url:
        workspace = Workspace(tmp_path, url)
        yield workspace
        workspace.close()


def test_a_study_runs_and_every_transaction_has_the_limit_on_idling(pooled):
    assert pooled.run(toy_study())[0].state == "finished"
    database = pooled.context().database
    for opening in (database.reading, database.writing) * 2:
        with opening() as connection:
            assert connection.scalar(text("SHOW idle_in_transaction_session_timeout")) == "30s"


def test_a_frozen_process_loses_the_row_that_it_holds(pooled, monkeypatch):
    pooled.local().submit_file(pooled.write(toy_study()))
    frozen, other = (pooled.context().database for _ in range(2))
    change, soon = update(schema.studies), deadlines._IDLE_LIMIT.replace("30s", "300ms")
    with pytest.raises(UnavailableError), frozen.writing() as held:
        with monkeypatch.context() as patch:
            patch.setattr(deadlines, "_IDLE_LIMIT", soon)
            held.execute(change.values(state="failed"))
        with other.writing() as connection:
            connection.execute(change.values(state="paused"))
    assert pooled.local().study("toy").state == "paused"
