import math
import re
import threading

import optuna
import optuna_dashboard
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import CheckConstraint, exc, inspect, text, update
from werkzeug.test import Client as WsgiClient

from hpo.schemas.documents import Best
from hpo.schemas.errors import ConflictError
from hpo.storage import leases, schema
from hpo.storage.change import changing
from hpo.storage.holdout_ledger import record_test
from hpo.storage.study import Leader
from tests.support.markets import bars_of, frame
from tests.support.product import ROOT, toy_study
from tests.support.runs import trial_of
from trials.common.contract import Epoch
from trials.market.data.basket import ALONE, Basket


def url_of(local):
    return local.context.database.url.render_as_string(hide_password=False)


def test_the_migrations_equal_the_models(on_both):
    def ours(name, kind, _):
        return kind != "table" or name.startswith("hpo_")

    options = {"include_name": ours, "version_table": schema.VERSION_TABLE, "compare_type": True}
    with on_both.context().database.reading() as connection:
        migrated = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(migrated, schema.metadata) == []
        assert migrated.get_current_revision() == schema.REVISION
        # Alembic does not compare checks.
        for table in schema.metadata.tables.values():
            stored = inspect(connection).get_check_constraints(table.name)
            declared = [each for each in table.constraints if isinstance(each, CheckConstraint)]
            assert {each["name"]: quoted_words(each["sqltext"]) for each in stored} == {
                each.name: quoted_words(str(each.sqltext)) for each in declared
            }


def quoted_words(condition):
    return re.findall(r"'(\w+)'", condition)


def test_the_database_refuses_states_and_references_that_cannot_be(on_both):
    on_both.run(toy_study(trials=1))
    for statement in (
        "UPDATE hpo_studies SET state = 'finishd', stage = 'search'",
        "UPDATE hpo_studies SET state = 'paused', stage = 'serch'",
        "UPDATE hpo_studies SET stage = 'search'",
        "UPDATE hpo_studies SET lease_token = 'held'",
        "UPDATE hpo_studies SET sweep_id = 99",
        "UPDATE hpo_studies SET optuna_id = 99",
        "UPDATE hpo_trials SET study_id = 99",
        "UPDATE hpo_trials SET role = 'rerun'",
        "UPDATE hpo_trials SET state = 'done', merit = NULL",
        "UPDATE hpo_trials SET state = 'failed'",
        "UPDATE hpo_events SET kind = 'other'",
    ):
        with pytest.raises(exc.IntegrityError), on_both.context().database.writing() as connection:
            connection.execute(text(statement))


def test_a_newer_database_is_refused(on_both):
    local = on_both.local()
    with local.context.database.writing() as connection:
        connection.execute(text("UPDATE hpo_alembic_version SET version_num = '9999'"))
    assert "newer" in on_both.hpo("db", "upgrade", status=2).stderr


def test_stock_optuna_and_its_dashboard_read_the_same_trials(on_both):
    example = [*toy_study()["task"]["command"][:2], str(ROOT / "examples/c51_fault/train.py")]
    spec = {
        "name": "fault",
        "task": {"kind": "command", "command": example},
        "budget": {"trials": 45},
    }
    study, trials = on_both.run(spec | {"finalists": {"count": 1, "seeds": 1}}, workers=1)
    url = url_of(on_both.local())
    stock = optuna.load_study(study_name="fault", storage=url)

    states = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
    assert {trial.state for trial in trials} == set(states.values())
    for ours, theirs in zip(trials, stock.trials, strict=True):
        assert (ours.number, ours.state, ours.score, ours.params) == (
            theirs.number,
            states[theirs.state.name],
            theirs.value,
            theirs.params,
        )
        assert {epoch.epoch: epoch.score for epoch in ours.epochs} == theirs.intermediate_values
        assert ours.reason == theirs.user_attrs.get("reason")
    assert {(t.reason, len(t.epochs)) for t in trials if t.state == "failed"} == {
        ("dead_gradient", 2)
    }
    assert stock.best_trial.number == study.best.number
    shown = WsgiClient(optuna_dashboard.wsgi(url)).get(f"/api/studies/{stock._study_id}").json
    assert len(shown["trials"]) == len(trials)

    on_both.local().delete("fault")
    assert optuna.get_all_study_names(url) == []
    assert not list(on_both.home.glob("studies/*"))


def test_someone_elses_optuna_study_is_left_alone(workspace):
    local = workspace.local()
    optuna.create_study(study_name="toy", storage=url_of(local))
    with pytest.raises(ConflictError, match="Optuna study named 'toy'"):
        local.submit_file(workspace.write(toy_study()))
    assert not list(workspace.home.glob("studies/*"))


def test_one_of_many_claims_wins_and_a_stale_holder_can_write_nothing(on_both):
    local = on_both.local()
    local.submit_file(on_both.write(toy_study()))
    database, claims = local.context.database, []
    (offer,) = leases.offers(database)
    threads = [
        threading.Thread(target=lambda: claims.append(leases.claim(database, offer, "h")))
        for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    (first,) = filter(None, claims)
    assert not leases.offers(database)[0].expired

    with database.writing() as connection:
        connection.execute(update(schema.studies).values(lease_expires=0))
    second = leases.claim(database, leases.offers(database)[0], "other")
    with pytest.raises(leases.LeaseLostError), first.changing() as change:
        change.add_run(trial_of(0, {"x": 0.5}))
    assert leases.renew(database, [first, second]) == {second.token}
    assert optuna.load_study(study_name="toy", storage=url_of(local)).trials == []


def test_a_dropped_idle_connection_goes_unnoticed(on_postgres, postgres):
    local = on_postgres.local()
    local.submit_file(on_postgres.write(toy_study()))
    name = local.context.database.url.database
    assert postgres.execute(
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    assert local.study("toy").state == "queued"


def test_test_bars_are_matched_by_time_and_close(on_both):
    bars, other = bars_of(frame()), bars_of(frame(seed=2))
    rounded = bars_of(frame().round({"Close": 4}))
    with on_both.context().database.writing() as connection:
        looks = [bars[700:], other[700:], bars[:700], rounded[690:702], bars[899:]]
        assert [record_test(connection, Basket({ALONE: look})).tests for look in looks] == [
            0,
            0,
            0,
            2,
            1,
        ]


def test_a_metric_that_is_not_finite_survives_in_the_best_trial(on_both):
    local = on_both.local()
    local.submit_file(on_both.write(toy_study()))
    epoch = Epoch(epoch=1, score=1.0, metrics={"value_ratio": math.nan, "trades": 3})
    with changing(local.context.database, "toy") as change:
        best = Best(number=0, score=1.0, params={})
        change.study.progress.leader = Leader(best=best, rank=(True, True, 1.0), epoch=epoch)
    assert math.isnan(local.stored("toy").progress.leader.epoch.metrics["value_ratio"])


def test_a_study_that_optuna_deleted_can_be_deleted_without_harm_to_the_next(workspace):
    local = workspace.local()
    local.submit_file(workspace.write(toy_study("first")))
    optuna.delete_study(study_name="first", storage=url_of(local))
    local.submit_file(workspace.write(toy_study("next")))
    local.delete("first")
    assert optuna.get_all_study_names(url_of(local)) == ["next"]
