"""Whole studies on Ray. `test_ray` runs this file, inside a network namespace."""

from hpo.service.running import start_controller
from tests.support.cluster import ADDRESS
from tests.support.product import TINY_MARKET, market_study, toy_study, trainer

ON_RAY = {"backend": {"kind": "ray", "address": ADDRESS}}
UNTIMED = {"seconds", "attempts"}


def outcomes(trials):
    return [trial.model_dump(exclude=UNTIMED) for trial in trials]


def test_a_seeded_study_gives_the_same_trials_and_result_on_both_back_ends(cluster, workspace):
    spec = market_study(finalists={"count": 1, "seeds": 1})
    local, local_trials = workspace.run(spec | {"name": "local"}, workers=1)
    workspace.configure(**ON_RAY)
    ran = workspace.hpo("run", workspace.write(spec), "--workers", 1)
    assert f"on the CPUs of the Ray cluster at {ADDRESS}, which has no GPU" in ran.stderr
    assert outcomes(workspace.local().trials("tiny").items) == outcomes(local_trials)
    assert workspace.local().study("tiny").result.test == local.result.test
    assert len(workspace.json("export", "tiny", "-o", "policy")["files"]) == 2


def test_killing_a_node_loses_no_trial_and_one_that_joins_is_used(cluster, workspace):
    spec = market_study(
        space={**TINY_MARKET["space"], "use_ensemble": False, "value_head": "scalar"},
        training={**TINY_MARKET["training"], "steps": 24_000, "epochs": 8},
        budget={"trials": 2},
        search={"pruner": "none"},
        finalists={"count": 0},
    )
    _, unbroken = workspace.run(spec | {"name": "unbroken"})
    workspace.configure(**ON_RAY)
    local = workspace.local()
    local.submit_file(workspace.write(spec))
    on_gpu = toy_study(task={"kind": "command", "command": trainer("gpu", 0.5)}, trials=2)
    local.submit_file(
        workspace.write(on_gpu | {"resources": {"device": "cuda", "trials_per_gpu": 2}})
    )
    controller = start_controller(local.context, None)

    def both_under_way():
        return [0 < len(trial.epochs) < 8 for trial in local.trials("tiny").items] == [True, True]

    while not both_under_way():
        assert local.study("tiny").state != "finished"
        controller.step()
    cluster.kill(cluster.nodes[1])
    while local.study("tiny").state != "finished":
        controller.step()
    trials = local.trials("tiny").items
    assert outcomes(trials) == outcomes(unbroken)
    assert max(trial.attempts for trial in trials) > 1
    assert "Waiting for a node with GPUs" in local.study("toy").message

    cluster.add_node(cores=2, gpus=1)
    most = 0
    while (study := local.study("toy")).state != "finished":
        controller.step()
        most = max(most, study.trials.running)
    controller.close()
    assert (most, {trial.device for trial in local.trials("toy").items}) == (2, {"cuda:1"})
    assert "card GPU-bbbb2222" in local.log("toy", 1)
