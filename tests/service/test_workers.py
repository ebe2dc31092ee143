"""`hpo worker` and `hpo.work`, against a real service."""

import io
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import hpo
from hpo.backends.exchange import RunUpdate, Update
from hpo.backends.protocol import Ended, Reported
from hpo.client import AccessError, Client, ConflictError, TooLargeError
from hpo.schemas.access import Actor
from hpo.schemas.limits import MAX_TRIALS
from hpo.service import outside, tokens, worker_files, workers
from hpo.storage.change import changing
from tests.support import gated
from tests.support.product import ROOT, Service, toy_study, trainer, wait_for
from trials.common.contract import Epoch, Report
from trials.runners.external import Trainer

OUTSIDE = {"kind": "external"}
WITH_DEFAULT = {"x": {"low": 0.0, "high": 1.0, "default": 0.9}}


def outside_study(name, trials=3, **keys):
    """Unlike `toy_study`, it says nothing of finalists unless asked to."""
    spec = toy_study(name, OUTSIDE, trials, **keys)
    return {key: value for key, value in spec.items() if key != "finalists" or key in keys}


@pytest.fixture
def worker(service, module_workspace):
    def run(name, *command, options=(), status=0, token="writer"):
        words = ("worker", name, "--server", service.url, *options, "--", *command)
        return module_workspace.hpo(*words, status=status, HPO_TOKEN=token).stderr

    return run


def exported(client, name):
    client.write_policy(name, archive := io.BytesIO())
    files = zipfile.ZipFile(archive)
    return {member: files.read(member).decode() for member in files.namelist()}


def test_a_script_gets_a_whole_study(service, worker, module_workspace):
    client = service.client
    # What is sampled depends on which trials have ended, so the one to be pruned is enqueued.
    search = {"enqueue": [{"x": x} for x in (0.9, 0.55, 0.05, 0.45, 1.0)]}
    spec = outside_study("whole", 8, space=WITH_DEFAULT, search=search, training={"epochs": 8})
    client.submit(spec)
    said = worker("whole", *trainer("careful", 0.05), options=("--workers", 2))
    study = client.study("whole")
    assert (study.state, study.trials.total, study.trials.failed) == ("finished", 8, 0)
    assert client.trial("whole", 4).reason == "outperformed"
    assert study.trials.pruned and "trial 4: pruned, score" in said and "a rerun of trial" in said
    assert study.result.tuning_gain.low > 0.1 and len(study.result.validation.seeds) >= 3
    assert '"epoch": 1' in client.log("whole", 0)
    assert len(exported(client, "whole")) == 9
    home = module_workspace.home / "studies" / module_workspace.local().stored("whole").uid
    assert len(list(home.glob("*/checkpoints/model.txt"))) == 2  # The winner's and the leader's.
    assert "finished" in worker("whole", "true")


def test_an_optuna_objective_defines_the_space_and_a_crash_is_diagnosed(service):
    def objective(trial):
        x = trial.suggest_float("x", -5, 5)
        assert len(trial.study.trials) > trial.source
        if trial.number == 2:
            raise ValueError("bad luck")
        return (x - 2) ** 2

    spec = {"name": "objective", "task": OUTSIDE, "agent": "none", "budget": {"trials": 12}}
    with pytest.raises(hpo.InputError, match=r"task\.direction"):
        service.client.submit(spec)
    service.client.submit(spec | {"task": OUTSIDE | {"direction": "minimize"}})
    with pytest.raises(ConflictError, match=r"hpo\.work"):
        service.client.ask("objective")
    hpo.work(objective, "objective", server=service.url, token="writer", progress=False)
    trials, study = service.client.trials("objective").items, service.client.study("objective")
    assert study.result.trial == min(trials[:2] + trials[3:], key=lambda t: t.score).number
    assert (trials[2].reason, "bad luck" in trials[2].detail) == ("crashed", True)
    assert "Traceback" in service.client.log("objective", 2)


@pytest.mark.parametrize(
    ("name", "command", "token", "words"),
    [
        ("sound", trainer(), "wrong", "token is missing or wrong"),
        ("sound", trainer(), "", "token is missing or wrong"),
        ("sound", trainer(), "reader", "HPO_READ_TOKEN"),
        ("unsound", trainer(), "writer", "'unsound'"),
        ("sound", ["no-such-program"], "writer", "no-such-program"),
        ("sound", [sys.executable, "missing.py"], "writer", "missing.py"),
        ("sound", [sys.executable, "-c", "import nothing_such"], "writer", "nothing_such"),
        ("sound", ["sh", "-c", "no-such-program"], "writer", "status 127"),
    ],
)
def test_a_worker_that_cannot_work_says_so_in_a_line_and_blames_no_trial(
    service, worker, name, command, token, words
):
    service.client.submit(outside_study("sound"))
    (line,) = worker(name, *command, status=2, token=token).splitlines()
    study = service.client.study("sound")
    assert words in line and (study.state, study.trials.ended) == ("running", 0)


def test_a_machine_on_which_every_run_dies_leaves_before_it_spends_the_budget(
    service, worker, monkeypatch
):
    command = ["sh", "-c", 'test -z "$NO_DATA" && exec "$@"', "sh", *trainer()]
    service.client.submit(outside_study("hole", 1, finalists={"count": 0}))
    worker("hole", *command)
    service.client.submit(outside_study("hole", 30, finalists={"count": 0}), extend=True)
    monkeypatch.setenv("NO_DATA", "1")
    assert "cannot start" in worker("hole", *command, status=2)
    assert service.client.study("hole").trials.failed == 3


def test_other_code_or_another_command_is_refused_but_another_place_is_not(
    service, worker, module_workspace, tmp_path
):
    def extend(trials):
        task = OUTSIDE | {"score_pattern": r"reward: (\S+)"}
        service.client.submit(toy_study("same", task, trials), extend=True)

    here, there = (shutil.copy(gated.__file__, at) for at in (module_workspace.folder, tmp_path))
    words = ("{x}", "{seed}", "{checkpoint_dir}")
    extend(1), worker("same", "python", "./gated.py", *words)
    extend(2), worker("same", sys.executable, there, *words)
    extend(3)
    assert "in the command" in worker("same", "python", "gated.py", *words, "--fast", status=2)
    Path(here).write_text(Path(here).read_text() + "# Edited.\n")
    assert "in the file gated.py" in worker("same", "python", "gated.py", *words, status=2)
    with pytest.raises(ConflictError, match="a command then, and a function now"):
        hpo.work(lambda trial: 1, "same", server=service.url, token="writer")
    assert service.client.study("same").trials.total == 2
    worker("same", "python", "gated.py", *words, options=["--accept-changes"])
    assert "the file gated.py changed" in service.client.study("same").warnings[0]


def start_gated(workspace, url, *options):
    shutil.copy(gated.__file__, workspace.folder)
    words = ("worker", "toy", "--server", url, *options, "--", sys.executable, "gated.py")
    return workspace.start(*words, "{x}", "{seed}", "{checkpoint_dir}", HOME=str(workspace.folder))


def gated_study(workspace, trials=1, **budget):
    task = OUTSIDE | {"score_pattern": r"reward: (\S+)"}
    local = workspace.local()
    local.submit_file(workspace.write(toy_study(task=task, budget={"trials": trials, **budget})))
    (workspace.folder / "gate").touch()
    return local


def at_the_gate(local, count=1):
    return wait_for(lambda: [len(t.epochs) for t in local.trials("toy").items] == [2] * count)


def test_a_run_outlasts_a_long_epoch_and_a_restart_of_the_service(on_both):
    local = gated_study(on_both, epoch_time="3s")
    first = Service(on_both, workers=0).ready()
    process = start_gated(on_both, first.url)
    at_the_gate(local)
    time.sleep(4)
    first.process.kill()
    (on_both.folder / "gate").unlink()
    time.sleep(5)
    on_both.start("serve", "--port", first.url.rpartition(":")[2], "--workers", 0)
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 0 and "The service is back" in said
    (trial,) = local.trials("toy").items
    assert (trial.state, trial.attempts, len(trial.epochs)) == ("complete", 1, 4)


def test_sigterm_hands_runs_back_and_the_page_shows_who_has_them(workspace, gpus):
    gpus()
    local, service = gated_study(workspace, 2), Service(workspace, workers=0).ready()
    process = start_gated(workspace, service.url)
    at_the_gate(local, 2)
    wait_for(lambda: all(each.device for each in service.client.workers().items))
    shown = [(w.host, w.owner, w.study, w.trial, w.device) for w in service.client.workers().items]
    host = socket.gethostname()
    assert shown == [(host, "admin", "toy", n, f"cuda:{n}") for n in (0, 1)]
    assert "search 1" in service.http.get("/workers").text
    process.terminate()
    assert process.wait(20) == 128 + signal.SIGTERM
    assert not service.client.workers().items and not workspace.processes("gated.py")
    assert local.study("toy").message == "Waiting for a worker."
    (workspace.folder / "gate").unlink()
    assert start_gated(workspace, service.url).wait(60) == 0  # The lease would last five minutes.
    assert [(t.attempts, len(t.epochs)) for t in local.trials("toy").items] == [(2, 4)] * 2


class Scripted:
    """Speaks for a worker, without a trainer or a network."""

    def __init__(self, context, mark="one"):
        self.context, self.mark = context, mark

    def send(self, *runs, room=0, **flags):
        described = Trainer(form="command", identity={}, sets_own_epochs=False)
        own = {"worker": self.mark, "host": "here", "pid": 1, "slots": 1}
        return workers.exchange(
            self.context, "toy", Update(**own, runs=runs, room=room, trainer=described, **flags)
        )

    def finish(self, leased, saved_bytes=0, checkpoint=None):
        report = Report(epoch=Epoch(epoch=1, score=0.5), seconds=7, checkpoint=checkpoint)
        events = [Reported(job=0, report=report), Ended(job=0, status="finished")]
        own = {"number": leased.number, "attempt": leased.work.attempt, "sequence": 1}
        return self.send(RunUpdate(**own, events=events, saved_bytes=saved_bytes, log="once\n"))


def archive(workspace, files):
    with zipfile.ZipFile(path := workspace.folder / "files.zip", "w", zipfile.ZIP_DEFLATED) as made:
        for name, text in files.items():
            made.writestr(name, text)
    return path


def test_an_update_whose_answer_was_lost_counts_once(workspace):
    (local := workspace.local()).submit_file(workspace.write(toy_study(task=OUTSIDE)))
    worker = Scripted(local.context)
    (leased,) = worker.send(room=1).leased
    assert worker.send(room=1).leased == (leased,)
    report = Reported(job=0, report=Report(epoch=Epoch(epoch=1, score=0.5), seconds=7))
    update = RunUpdate(number=0, attempt=1, sequence=1, events=[report], log="once\n")
    assert [worker.send(update).runs[0].action for _ in range(2)] == ["go", "go"]
    assert Scripted(local.context, "other").send(update).runs[0].action == "drop"
    assert (local.trial("toy", 0).seconds, local.log("toy", 0)) == (7, "once\n")
    silent = update.model_copy(update={"sequence": 2, "events": (), "silent": 3_601})
    assert worker.send(silent).runs[0].action == "stop"
    assert local.trial("toy", 0).reason == "hung"


def test_files_stay_within_their_limit_and_their_folder(workspace):
    workspace.configure(limits={"policy_bytes": 100})
    (local := workspace.local()).submit_file(workspace.write(toy_study(task=OUTSIDE, trials=1)))
    worker, context = Scripted(local.context), local.context
    (leased,) = worker.send(room=1).leased
    assert worker.finish(leased, 5, checkpoint="../../../..").runs[0].action == "send"
    with pytest.raises(TooLargeError, match="policy_bytes"):
        worker_files.put(context, "toy", 0, 1, archive(workspace, {"model": "0" * 101}))
    worker_files.put(context, "toy", 0, 1, archive(workspace, {"../../model": "small"}))
    assert exported(local, "toy") == {"model": "small"}


def test_files_that_are_too_large_cost_the_export_and_not_the_result(workspace):
    workspace.configure(limits={"policy_bytes": 100})
    (local := workspace.local()).submit_file(workspace.write(toy_study(task=OUTSIDE, trials=1)))
    worker = Scripted(local.context)
    assert worker.finish(worker.send(room=1).leased[0], 101).state == "finished"
    with pytest.raises(ConflictError, match=r"101 bytes, past the limit of 100"):
        exported(local, "toy")


def test_a_winner_whose_files_never_come_is_trained_again(workspace):
    (local := workspace.local()).submit_file(workspace.write(toy_study(task=OUTSIDE, trials=1)))
    first, second = Scripted(local.context), Scripted(local.context, "two")
    (leased,) = first.send(room=1).leased
    first.finish(leased, 5)
    assert not second.send(room=1).leased
    with changing(local.context.database, "toy") as change:  # Its lease has run out.
        change.study.progress.awaited[0], change.study.progress.clock = 0, None
    outside.end_overdue(local.context)
    (repair,) = second.send(room=1).leased
    assert (repair.work.seed, repair.work.params) == (leased.work.seed, leased.work.params)
    second.finish(repair, 5)
    outside._kept.cache_clear()  # As when another service answers the next request.
    worker_files.put(local.context, "toy", repair.number, 1, archive(workspace, {"model": "again"}))
    assert (local.study("toy").state, exported(local, "toy")) == ("finished", {"model": "again"})


def scripted_study(workspace, **keys):
    (local := workspace.local()).submit_file(workspace.write(toy_study(task=OUTSIDE, **keys)))
    return local, Scripted(local.context)


def test_a_run_that_is_always_killed_midway_is_given_up(workspace):
    local, worker = scripted_study(workspace, trials=1)
    report = Reported(job=0, report=Report(epoch=Epoch(epoch=1, score=0.5)))
    for attempt in range(1, 7):
        assert worker.send(room=1).leased
        events = [report, Ended(job=0, status="lost")]
        worker.send(RunUpdate(number=0, attempt=attempt, sequence=1, events=events))
    assert local.trial("toy", 0).reason == "lost"


def test_a_run_that_could_not_start_waits_for_a_worker_that_has_trained(workspace):
    local, first = scripted_study(workspace)
    first.send(room=1), first.send(leaving=True)
    second = Scripted(local.context, "two")
    (leased,) = second.send(room=1, proven=False).leased
    second.finish(leased)
    assert (leased.number, second.send(room=1).leased[0].number) == (1, 0)


def test_a_restarted_service_counts_the_workers_that_it_has_not_heard_yet(workspace):
    local, _ = scripted_study(workspace, budget={"time": "1h"}, finalists={"count": 3, "seeds": 3})
    crowd = [Scripted(local.context, str(at)) for at in range(12)]
    leased = [each.send(room=1).leased[0] for each in crowd]
    crowd[0].finish(leased[0])
    with outside.driving(local.context, "toy") as driver:
        before = driver.pace
    outside._kept.cache_clear()
    crowd[1].send()
    with outside.driving(local.context, "toy") as driver:
        assert driver.pace.search_ends == before.search_ends < 3_600


def test_another_token_learns_nothing_of_a_run_that_is_not_its_own(workspace):
    local, owner = scripted_study(workspace, collaborators=["ann"])
    owner.send(room=1)
    crash = Ended(job=0, status="crashed", detail="secret")
    update = RunUpdate(number=0, attempt=1, sequence=1, events=[crash], saved_bytes=0)
    assert "secret" in owner.send(update).runs[0].outcome
    ann = Scripted(local.context.acting_as(Actor("ann", "write")))
    assert "secret" not in ann.send(update).model_dump_json()


def test_a_file_that_the_trainer_rewrites_turns_no_later_worker_away(
    service, worker, module_workspace
):
    (module_workspace.folder / "state.yaml").write_text("")
    command = ["sh", "-c", 'echo "$HPO_TRIAL" >> "$0" && exec "$@"', "state.yaml", *trainer()]
    for trials in (2, 3):
        service.client.submit(toy_study("rewriting", OUTSIDE, trials), extend=True)
        worker("rewriting", *command)
    assert service.client.study("rewriting").trials.ended == 3


def test_only_the_owner_and_collaborators_may_work(workspace):
    service = Service(workspace, workers=0, token="secret").ready()
    token = tokens.create(workspace.context(), "ann", "write").token
    service.client.submit(toy_study(task=OUTSIDE, trials=1))
    with pytest.raises(AccessError, match="collaborators"):
        hpo.work(lambda trial: 1, "toy", server=service.url, token=token)
    service.client.submit(toy_study(task=OUTSIDE, trials=1, collaborators=["ann"]), extend=True)
    hpo.work(lambda trial: 1, "toy", server=service.url, token=token)
    assert service.client.study("toy").best.score == 1
    assert service.client.audit().items[0].who == "ann"


@pytest.mark.parametrize("reports", [True, False])
def test_ask_and_tell_gets_finalists_where_they_are_written(service, reports):
    name, given = f"raced-{reports}", []
    service.client.submit(outside_study(name, 5, space=WITH_DEFAULT, finalists={"count": 2}))

    def work(_):
        with (
            Client(service.url, "writer") as client,
            pytest.raises(ConflictError, match="finished"),
        ):
            while True:
                if trial := client.ask(name):
                    given.append(trial)
                    scores = [gated.score_of(trial.params["x"], trial.seed, n) for n in (1, 2, 3)]
                    for epoch, score in enumerate(scores if reports else (), start=1):
                        client.report_epoch(name, trial, epoch, score)
                    time.sleep(0.1)
                    assert client.tell(name, trial, score=scores[-1]).number == trial.number

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    result, reruns = service.client.study(name).result, [t for t in given if t.number >= MAX_TRIALS]
    assert len({each.number for each in given}) == len(given)
    assert result.trial in {each.source for each in reruns} and result.tuning_gain.score > 0.1


def test_ask_and_tell_gets_no_finalists_otherwise(service):
    service.client.submit(outside_study("plain", 1))
    service.client.tell("plain", service.client.ask("plain"), score=1)
    assert (service.client.study("plain").state, service.client.study("plain").result) == (
        "finished",
        None,
    )


def test_the_operators_file_is_read_again_when_it_changes(workspace):
    service = Service(workspace, workers=1).ready()
    spec = toy_study(task={"kind": "command", "trainer": "new"}, trials=1)
    with pytest.raises(hpo.InputError, match="does not list"):
        service.client.submit(spec)
    workspace.configure(trainers={"new": {"command": trainer()}})
    service.client.submit(spec)
    assert service.client.wait("toy", 60).state == "finished"
    workspace.config.write_text("{trainers: 3}")
    assert service.client.submit(spec | {"name": "still"}) and "earlier" in service.log.read_text()
    workspace.configure(backend={"kind": "ray", "address": "127.0.0.1:1"})
    wait_for(lambda: "no Ray cluster can be joined" in service.log.read_text())


def test_the_manuals_example_runs_as_it_is(service, module_workspace, tmp_path):
    """Only its budget is smaller. The Slurm and Kubernetes files must have the same command."""
    shutil.copytree(ROOT / "examples/cluster", folder := tmp_path / "examples/cluster")
    study = folder / "study.yaml"
    study.write_text(study.read_text().replace("trials: 30}", "trials: 2}\nfinalists: {count: 0}"))
    script = (ROOT / "docs/machines.md").read_text().split("```")[1].removeprefix("sh\n")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = module_workspace.environment(HPO_SERVER=service.url, HPO_TOKEN="writer", PATH=path)
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=variables, check=True)
    assert "slope" in (folder / "winner/model.json").read_text()
    (line,) = [each for each in script.splitlines() if each.startswith("hpo worker")]
    job = yaml.safe_load((folder / "workers.k8s.yml").read_text())
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert container["command"] + container["args"] == line.split()
    assert line in (folder / "workers.sbatch").read_text()
