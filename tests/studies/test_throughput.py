"""What lets one controller feed many workers: its sampler's thread, and its shared transactions."""

import threading
from contextlib import closing

import pytest
from sqlalchemy import event, text

from hpo.backends.protocol import Ended, Reported, Started
from hpo.controller.controller import Controller
from hpo.samplers.sampler import Sampler
from hpo.schemas.errors import SqlError
from hpo.storage.database import together
from hpo.storage.deadlines import BoundedCursor
from tests.support.product import market_study, toy_study, wait_for
from trials.common.contract import Epoch, Report


class Scripted:
    """A back end whose workers say only what the test has them say."""

    def __init__(self, workers):
        self.size, self.jobs, self.events = workers, {}, []

    def capacity(self, needs):
        return self.size

    def has_room(self, needs, without=None):
        return len(self.jobs.keys() - {without}) < self.size

    def start(self, job):
        self.jobs[job.id] = job
        self.events.append(Started(job=job.id))

    def stop(self, job):
        self.events.append(Ended(job=job, status="stopped"))

    def poll(self, timeout):
        events, self.events = self.events, []
        for each in events:
            if isinstance(each, Ended):
                self.jobs.pop(each.job, None)
        return events

    def workers(self):
        return []

    def close(self):
        pass

    def report(self, epoch):
        """Every worker saves a checkpoint, and reports it."""
        for job in self.jobs.values():
            (job.work.folder / f"saved-{epoch}").touch()
            report = Report(epoch=Epoch(epoch=epoch, score=job.id), checkpoint=f"saved-{epoch}")
            self.events.append(Reported(job=job.id, report=report))


def scripted(workspace, workers, spec=None):
    local, backend = workspace.local(), Scripted(workers)
    local.submit_file(workspace.write(spec or toy_study(trials=99, search={"pruner": "none"})))
    context = local.context
    return local, backend, Controller(context.database, context.home, backend, context.limits)


def test_reports_are_stored_while_the_sampler_is_stuck(workspace, monkeypatch):
    free, suggest = threading.Event(), Sampler.sample_relative

    def stuck(self, study, trial, space):
        assert trial.number == 0 or free.wait(60)
        return suggest(self, study, trial, space)

    monkeypatch.setattr(Sampler, "sample_relative", stuck)
    local, backend, controller = scripted(workspace, 2)
    with closing(controller):
        wait_for(lambda: controller.step() or backend.jobs)
        backend.report(1)
        controller.step()
        assert [len(trial.epochs) for trial in local.trials("toy").items] == [1]
        free.set()
        wait_for(lambda: controller.step() or len(backend.jobs) == 2)


def test_forty_workers_get_distinct_trials_and_their_reports_share_a_transaction(on_both):
    local, backend, controller = scripted(on_both, 40)
    with closing(controller):
        wait_for(lambda: controller.step() or len(backend.jobs) == 40)
        controller._refresh_at, commits = float("inf"), []
        event.listen(local.context.database.engine, "commit", commits.append)
        backend.report(1)
        backend.report(2)
        controller.step()
        assert len(commits) == 1
        trials = local.trials("toy").items
    assert len({trial.params["x"] for trial in trials}) == 40
    assert {len(trial.epochs) for trial in trials} == {2}
    assert sum(each.kind == "epoch" for each in local.events("toy", 0)) == 80


def test_a_checkpoint_outlives_a_successor_whose_report_was_never_stored(workspace):
    local, backend, controller = scripted(workspace, 1)
    with closing(controller):
        wait_for(lambda: controller.step() or backend.jobs)
        (folder,) = (job.work.folder for job in backend.jobs.values())
        backend.report(1)
        controller.step()
        local.pause("toy")  # It revokes the lease, which the controller finds only as it writes.
        controller._refresh_at = float("inf")
        backend.report(2)
        controller.step()
        assert len(local.trial("toy", 0).epochs) == 1
        assert (folder / "saved-1").exists()


@pytest.mark.parametrize(("workers", "yields"), [(1, True), (2, False)])
def test_a_trial_yields_to_a_newcomer_only_if_no_worker_is_free(workspace, workers, yields):
    unpruned = {"pruner": "none"}
    local, backend, controller = scripted(workspace, workers, toy_study(trials=1, search=unpruned))
    with closing(controller):
        wait_for(lambda: controller.step() or backend.jobs)
        (first,) = backend.jobs
        # The report and the newcomer are first seen in one turn.
        backend.report(1)
        local.submit_file(workspace.write(toy_study("new", trials=1, search=unpruned)))
        controller._refresh_at = 0
        wait_for(lambda: controller.step() or local.trials("new").items)
        controller.step()
        assert (first not in backend.jobs) == yields


def test_no_trial_yields_to_a_study_whose_gpu_has_failed(workspace, gpus):
    gpus()
    local, backend, controller = scripted(workspace, 1)
    sound, has_room = [True], backend.has_room
    backend.capacity = lambda needs: int(needs.device != "cuda" or sound[0])
    backend.has_room = lambda needs, without=None: (
        needs.device != "cuda" and has_room(needs, without)
    )
    backend.describe = lambda needs: "Waiting for a GPU."
    local.submit_file(workspace.write(toy_study("must", resources={"device": "cuda"})))
    with closing(controller):
        controller._refresh_at = 0
        controller._renew_and_refresh()
        must = local.stored("must").id
        controller._claim(controller._offers.pop(must))
        controller._release(must, pause=None)
        wait_for(lambda: controller.step() or backend.jobs)
        (first,), sound[0] = backend.jobs, False
        for epoch in (1, 2):
            backend.report(epoch)
            controller._refresh_at = 0
            controller.step()
        assert (list(backend.jobs), local.study("must").message) == ([first], "Waiting for a GPU.")


def test_each_trial_asks_for_the_memory_of_its_own_configuration(workspace):
    space = {"batch_size": {"low": 8, "high": 4_096, "default": 8}}
    spec = market_study(space=space, search={"enqueue": [{"batch_size": 4_096}]})
    _, backend, controller = scripted(workspace, 2, spec)
    with closing(controller):
        wait_for(lambda: controller.step() or len(backend.jobs) == 2)
    asked = {job.work.params["batch_size"]: job.needs.gpu_bytes for job in backend.jobs.values()}
    assert asked[4_096] > asked[8] + 4_096 * 4 * 128


def test_a_report_takes_three_messages_to_postgres_and_its_text_stays_text(
    on_postgres, monkeypatch
):
    local, backend, controller = scripted(on_postgres, 1)
    with closing(controller):
        wait_for(lambda: controller.step() or backend.jobs)
        sent, preamble = [], BoundedCursor._preamble
        monkeypatch.setattr(BoundedCursor, "_preamble", lambda own: sent.append(1) or preamble(own))
        controller._refresh_at = float("inf")
        metrics = {"é 100% %s %(a)s '; DROP TABLE hpo_trials; -- \\": 1.0}
        report = Report(epoch=Epoch(epoch=1, score=2, metrics=metrics))
        backend.events.append(Reported(job=next(iter(backend.jobs)), report=report))
        controller.step()
        assert len(sent) == 3  # With the pool's ping.
        assert local.trial("toy", 0).epochs[0].metrics == metrics


def test_a_statement_that_fails_among_others_undoes_them_all(on_postgres):
    local = on_postgres.local()
    local.submit_file(on_postgres.write(toy_study()))
    with (
        pytest.raises(SqlError, match="nothing"),
        local.context.database.writing() as connection,
        together(connection),
    ):
        connection.execute(text("UPDATE hpo_studies SET state = 'paused'"))
        connection.execute(text("DELETE FROM nothing"))
    assert local.study("toy").state == "queued"
