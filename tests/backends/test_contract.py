"""What every back end must do. `test_ray` runs this file again on a cluster of two nodes."""

import psutil
import pytest
from safetensors.torch import load_file

from hpo.backends.protocol import Ended, Needs, Reported
from tests.support.environments import gym_task
from tests.support.jobs import command, job_in, of_kind, to_first_report, to_the_end
from tests.support.markets import assignment
from tests.support.product import wait_for
from trials.rl.training import train


def busy_process(backend):
    (pid,) = [each.pid for each in backend.workers() if each.job is not None]
    return psutil.Process(pid)


def test_a_job_starts_reports_and_ends_and_its_files_arrive(backend, tmp_path):
    events = to_the_end(backend, job := job_in(tmp_path, command()))
    assert [event.kind for event in events] == ["started", *["reported"] * 3, "ended"]
    assert (events[-1].status, events[1].report.device) == ("finished", "cpu")
    assert (tmp_path / "checkpoints/model.txt").read_text() == "7 3"
    assert '"epoch": 3' in job.log.read_text()


def test_it_runs_as_many_as_its_capacity_and_keeps_its_workers_warm(backend, tmp_path, monkeypatch):
    # On a busy machine, one actor may idle past its limit while the other starts.
    monkeypatch.setattr(f"{type(backend).__module__}.IDLE_GPU_SECONDS", 600)
    assert (backend.capacity(Needs()), backend.capacity(Needs(device="cuda"))) == (2, 0)
    pids = []
    for turn in "ab":
        for number in "12":
            assert backend.has_room(Needs())
            backend.start(job_in(tmp_path / turn / number, command(pause=0.1)))
        assert not backend.has_room(Needs())
        ended = []
        while len(ended) < 2:
            ended += of_kind(Ended, backend.poll(1))
        pids.append({each.pid for each in backend.workers()})
    assert pids[0] == pids[1] and len(pids[0]) == 2


def test_a_stopped_job_ends_and_a_further_attempt_finds_its_files(backend, tmp_path):
    to_first_report(backend, job := job_in(tmp_path, command("hang")))
    backend.stop(job.id)
    assert to_the_end(backend)[-1].status == "stopped"
    to_the_end(backend, job_in(tmp_path, command("resume", attempt=2, last_epoch=1)))
    assert all(words in job.log.read_text() for words in ("attempt 1", "attempt 2", "found 7 1"))


def test_a_job_can_be_stopped_before_it_has_started(backend, tmp_path):
    backend.start(job := job_in(tmp_path, command("hang")))
    backend.stop(job.id)
    assert to_the_end(backend)[-1].status == "stopped"


@pytest.mark.parametrize(
    ("mode", "status", "words"),
    [
        ("raise", "crashed", "broken"),
        ("allocate", "out_of_memory", "MemoryError"),
        ("killed", "lost", "signal 9"),
    ],
)
def test_each_death_has_its_fate(backend, tmp_path, mode, status, words):
    ended = to_the_end(backend, job_in(tmp_path, command(mode)))[-1]
    assert ended.status == status and words in ended.detail


def test_a_killed_worker_loses_its_job_and_is_replaced(backend, tmp_path):
    to_first_report(backend, job_in(tmp_path / "first", command("hang")))
    busy_process(backend).kill()
    assert to_the_end(backend)[-1].status == "lost"
    assert to_the_end(backend, job_in(tmp_path / "next", command()))[-1].status == "finished"


@pytest.mark.parametrize("kind", ["market", "own environment"])
def test_a_built_in_trial_resumes_from_a_checkpoint_that_came_back(backend, task, tmp_path, kind):
    work = assignment(
        task if kind == "market" else gym_task("bit_flip:BitFlip-v0", bits=4),
        training={"epochs": 3},
    )
    reports = [
        each.report for each in of_kind(Reported, to_the_end(backend, job_in(tmp_path, work)))
    ]
    assert [each.epoch for each in reports] == [each.epoch for each in train(work)]
    again = job_in(
        tmp_path, work.model_copy(update={"attempt": 2}), checkpoint=reports[0].checkpoint
    )
    resumed = [each.report for each in of_kind(Reported, to_the_end(backend, again))]
    assert [each.epoch for each in resumed] == [each.epoch for each in reports[1:]]
    assert load_file(tmp_path / "checkpoints" / resumed[-1].checkpoint)


def test_closing_it_ends_every_process(backend, tmp_path):
    """The last test here, since the others share this back end."""
    to_first_report(backend, job_in(tmp_path, command("hang")))
    worker = busy_process(backend)
    family = [worker, *worker.children(recursive=True)]
    backend.close()
    wait_for(
        lambda: not any(each.is_running() and each.status() != "zombie" for each in family), 20
    )
