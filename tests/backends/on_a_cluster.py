"""Whole studies on Ray. `test_ray` runs this file, inside a network namespace."""

import shutil

from hpo.backends.protocol import Needs, Reported
from hpo.service.running import start_controller
from tests.support.baskets import basket_study, closes, write_files
from tests.support.cluster import ADDRESS
from tests.support.environments import HABITS
from tests.support.faults import truncate
from tests.support.jobs import command, events_until, job_in, of_kind
from tests.support.product import TINY_MARKET, market_study, toy_study, trainer, wait_for

ON_RAY = {"backend": {"kind": "ray", "address": ADDRESS}}
UNTIMED = {"seconds", "attempts"}


def outcomes(trials):
    return [trial.model_dump(exclude=UNTIMED) for trial in trials]


def test_a_seeded_walk_forward_study_gives_the_same_trials_and_result_on_both_back_ends(
    cluster, workspace
):
    write_files(workspace.folder / "bars", closes())
    spec = basket_study("tiny", task={"refit": "6mo"}, finalists={"count": 1, "seeds": 1})
    local, local_trials = workspace.run(spec | {"name": "local"}, workers=1)
    workspace.configure(**ON_RAY)
    ran = workspace.hpo("run", workspace.write(spec), "--workers", 1)
    assert f"on the CPUs of the Ray cluster at {ADDRESS}, which has no GPU" in ran.stderr
    assert outcomes(workspace.local().trials("tiny").items) == outcomes(local_trials)
    assert workspace.local().study("tiny").result.test == local.result.test
    assert len(workspace.json("export", "tiny", "-o", "policy")["files"]) == 2
    workspace.hpo("report", "tiny", "--rows", "rows.csv")


def test_a_suite_and_its_retraining_run_on_the_cluster(cluster, workspace):
    shutil.copy(HABITS, workspace.folder)
    envs = [{"env": f"habits:{name}-v0", "references": [4, 8]} for name in ("Cue", "Doors")]
    task, brief = {"kind": "gym", "env": envs, "eval_episodes": 2}, {"steps": 256, "epochs": 2}
    spec = {"name": "suite", "task": task, "agent": "ppo", "training": brief}
    workspace.run(spec | {"budget": {"trials": 1}, "finalists": {"count": 0}}, workers=1)
    asked = ("retrain", "suite", "--seeds", 1, "--workers", 1, "--name")
    local = workspace.json(*asked, "local")["result"]
    workspace.configure(**ON_RAY)
    assert workspace.json(*asked, "remote")["result"] == local
    assert len(workspace.json("export", "remote", "-o", "policy")["files"]) == 8


def test_killing_a_node_loses_no_trial_and_one_that_joins_is_used(cluster, workspace):
    spec = market_study(
        space={**TINY_MARKET["space"], "use_ensemble": False, "value_head": "scalar"},
        training={**TINY_MARKET["training"], "steps": 48_000, "epochs": 16},
        budget={"trials": 2},
        search={"pruner": "none"},
        finalists={"count": 0},
    )
    _, unbroken = workspace.run(spec | {"name": "unbroken"})
    workspace.configure(**ON_RAY)
    local = workspace.local()
    controller = start_controller(local.context, None)

    def step_until(done):
        wait_for(lambda: controller.step() or done(), 120)

    # Or one node's trial may end while the other is still loading torch.
    local.submit_file(workspace.write(spec | {"name": "warm", "training": TINY_MARKET["training"]}))
    step_until(lambda: local.study("warm").state == "finished")
    local.submit_file(workspace.write(spec))
    on_gpu = toy_study(
        task={"kind": "command", "command": trainer("gpu", 0.5), "cwd": "/"}, trials=2
    )
    local.submit_file(
        workspace.write(on_gpu | {"resources": {"device": "cuda", "trials_per_gpu": 2}})
    )

    def midway():
        """Both have a checkpoint, or one is so far ahead that it would not wait for that."""
        epochs = [len(each.epochs) for each in local.trials("tiny").items]
        return len(epochs) == 2 and (min(epochs) > 0 or max(epochs) >= 4)

    step_until(midway)
    cluster.kill(cluster.nodes[1])
    step_until(lambda: local.study("tiny").state == "finished")
    trials = local.trials("tiny").items
    assert outcomes(trials) == outcomes(unbroken)
    assert max(trial.attempts for trial in trials) > 1
    assert "Waiting for a node with GPUs" in local.study("toy").message

    cluster.add_node(cores=2, gpus=1)
    step_until(lambda: local.study("toy").trials.running == 2)
    step_until(lambda: local.study("toy").state not in ("queued", "running"))
    (policy,) = (workspace.home / "studies" / local.stored("toy").uid).glob("*/checkpoints/*")
    whole = policy.read_bytes()
    truncate(policy)
    local.resume("toy")
    step_until(lambda: local.study("toy").state not in ("queued", "running"))
    controller.close()
    assert policy.read_bytes() == whole
    assert [trial.device for trial in local.trials("toy").items] == ["cuda:1"] * 2
    assert "GPU GPU-bbbb2222" in local.log("toy", 1)


def test_jobs_that_may_use_either_take_the_cores_beside_a_full_gpu(cluster, backend, tmp_path):
    """It uses the nodes that the test before left: one of one core, and one of two with a GPU."""
    either = Needs(device="auto", torch=True, trials_per_gpu=1)
    on_gpu = Needs(device="cuda", trials_per_gpu=1)
    assert (backend.capacity(either), backend.capacity(on_gpu)) == (3, 1)
    assert "3 at a time on the GPUs and spare cores" in backend.describe(either)
    backend.start(job_in(tmp_path / "first", command("hang"), on_gpu))
    events = events_until(backend, lambda events: of_kind(Reported, events))
    assert not backend.has_room(on_gpu)
    for name in "ab":
        assert backend.has_room(either)
        backend.start(job_in(tmp_path / name, command("hang"), either))
    assert not backend.has_room(either)
    events += events_until(backend, lambda events: len(of_kind(Reported, events)) == 2)
    assert [each.report.device for each in of_kind(Reported, events)] == ["cuda:1", "cpu", "cpu"]
