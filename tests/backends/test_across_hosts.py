"""One study on three hosts, of which one dies and one is cut off."""

import json
import shutil
import zipfile
from contextlib import closing
from io import BytesIO

import pytest

from hpo.service.context import Context
from hpo.service.studies import Studies
from hpo.storage import queries
from hpo.storage.workers import live_workers
from tests.support import gated
from tests.support.hosts import hosts
from tests.support.product import toy_study, wait_for

SPACE = {"x": {"low": 0.0, "high": 1.0, "default": 0.9}}
STUDY = {"space": SPACE, "training": {"epochs": 4}, "finalists": {"count": 2, "seeds": 2}}
COMMAND = ["python", "gated.py", "{x}", "{seed}", "{checkpoint_dir}"]
PATTERN = r"reward: (\S+)"
# Ray gives up on a silent node after a minute by default.
RAY = {"RAY_USAGE_STATS_ENABLED": 0, "RAY_health_check_timeout_ms": 3_000}
RAY |= {"RAY_health_check_period_ms": 1_000, "RAY_health_check_failure_threshold": 4}
ON_RAY = {"kind": "ray", "address": "head:6379"}


class Lab:
    def __init__(self, head, *nodes):
        self.head, self.nodes = head, nodes
        self.studies = Studies(Context(head.folder / ".hpo"))

    def close(self):
        self.studies.context.close()

    def training(self, name):
        """Maps each host to its trial, once that has reported."""
        found = live_workers(self.studies.context.database)
        busy = {w.host: w.trial for w in found if w.study == name and w.state == "busy"}
        return {host: n for host, n in busy.items() if self.studies.trial(name, n).epochs}

    def runs(self, name, role):
        with self.studies.context.database.reading() as connection:
            return list(queries.every_run(connection, queries.study(connection, name), role))

    def check_whole(self, name, interrupted):
        """Every run is there once with its own scores, and the export is the winner's."""
        study, trials = self.studies.study(name), self.runs(name, "search")
        assert study.state == "finished", study
        assert [each.number for each in trials] == list(range(4))
        assert (study.trials.total, study.trials.running, study.trials.failed) == (4, 0, 0)
        assert [t.number for t in trials if t.attempts.count > 1] == sorted(interrupted)
        for run in [*trials, *(reruns := self.runs(name, "finalist"))]:
            assert run.reason in (None, "outperformed")
            expected = [gated.score_of(run.params["x"], run.seed, n) for n in range(1, 5)]
            assert [each.score for each in run.epochs] == expected[: run.reason and run.last_epoch]
        assert study.result.tuning_gain.score > 0.1
        self.studies.write_policy(name, archive := BytesIO())
        x, seed, epoch = zipfile.ZipFile(archive).read("model/weights.txt").split()
        assert (float(x), int(epoch)) == (study.result.params["x"], 4)
        assert int(seed) in [run.seed for run in reruns if run.trial == study.result.trial]


def test_workers_lose_no_run_and_count_none_twice():
    with hosts("head", "killed", "cut") as made, closing(Lab(*made)) as lab:
        head, killed, cut = made
        task, budget = {"kind": "external", "score_pattern": PATTERN}, {"epoch_time": "4s"}
        spec = toy_study(task=task, budget={"trials": 4, **budget}, **STUDY)
        (head.folder / "study.json").write_text(json.dumps(spec))
        lab.studies.submit_file(head.folder / "study.json")
        head.start("hpo", "serve", "--host", head.address, "--workers", 0, HPO_TOKEN="secret")
        for host in (killed, cut):
            shutil.copy(gated.__file__, host.folder)
            (host.folder / "gate").touch()
            words = ("hpo", "worker", "toy", "--server", "head:8000", "--", *COMMAND)
            survivor = host.start(*words, HPO_TOKEN="secret")
        wait_for(lambda: len(lab.training("toy")) == 2)
        held = lab.training("toy")
        assert sorted(held) == ["cut", "killed"]

        killed.kill()
        cut.cut_off()
        (cut.folder / "gate").unlink()  # It finishes its run, and has no one to tell.
        wait_for(lambda: not any(run.attempts.lease_expires for run in lab.runs("toy", "search")))
        cut.reconnect()
        assert survivor.wait(120) == 0, survivor.log.read_text()
        lab.check_whole("toy", held.values())


@pytest.fixture(scope="module")
def on_ray():
    with hosts("head", "killed", "cut") as made, closing(Lab(*made)) as lab:
        head = made[0]
        head.run("ray", "get-auth-token", "--generate", **RAY)
        for host in made:
            (host.folder / "ray_bootstrap_config.yaml").write_text("{}\n")
            if host is not head:
                shutil.copytree(head.folder / ".ray", host.folder / ".ray")
        own = ("--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={head.seen}/r")
        start_node(head, *own, "--num-cpus=0")
        (head.folder / "operator.json").write_text(json.dumps({"backend": ON_RAY}))
        (head.folder / "project").mkdir()
        shutil.copy(gated.__file__, head.folder / "project")
        assert lab.studies.studies().items == []
        yield lab


def start_node(host, *options):
    size = ("--num-gpus=0", "--object-store-memory=100000000")
    options = options or ("--address=head:6379", "--num-cpus=1")
    host.run("ray", "start", f"--node-ip-address={host.address}", *size, *options, **RAY)


def survive(lab, name, *command):
    """Runs a study's command on the head while both nodes fail. Returns their trials."""
    killed, cut = lab.nodes
    for node in lab.nodes:
        node.kill()
        (node.folder / "gate").touch()
        start_node(node)
    process = lab.head.start(*command, **RAY)

    def both_train():
        assert process.poll() is None, process.log.read_text()
        return len(found := lab.training(name)) == 2 and found

    held = wait_for(both_train, 180)
    killed.kill()
    cut.cut_off()
    wait_for(lambda: not lab.training(name), 120)
    cut.kill()  # Ray takes no node back that it has given up on.
    cut.reconnect()
    (cut.folder / "gate").unlink()
    start_node(cut)
    assert process.wait(240) == 0, process.log.read_text()
    return held.values()


_TUNE = f"""
from pathlib import Path
import hpo
from gated import epochs

def train(trial):
    assert Path("beside.txt").read_text() == Path(__file__).with_name("beside.txt").read_text()
    x = trial.suggest_float("x", 0, 1)
    for epoch, score in enumerate(epochs(x, trial.seed, trial.checkpoint_dir)):
        trial.report(score, epoch)
        trial.should_prune()
    return score

keys = {STUDY} | dict(backend={ON_RAY})
hpo.tune(train, name="function", direction="maximize", n_trials=4, home="../.hpo", **keys)
"""


def test_ray_runs_a_function_on_nodes_that_lack_its_module(on_ray):
    (on_ray.head.folder / "project/tune.py").write_text(_TUNE)
    (on_ray.head.folder / "project/beside.txt").write_text("data")
    held = survive(on_ray, "function", "sh", "-c", "cd project && exec python tune.py")
    on_ray.check_whole("function", held)


def test_ray_ships_a_scripts_folder(on_ray):
    """It uses the node that the test before left."""
    task = {"kind": "command", "command": COMMAND, "score_pattern": PATTERN}
    spec = toy_study("script", task, **STUDY)
    (on_ray.head.folder / "project/study.json").write_text(json.dumps(spec))
    on_ray.head.run("hpo", "run", "project/study.json", HPO_CONFIG="operator.json", **RAY)
    on_ray.check_whole("script", [])


_SLOW_CARTPOLE = """
import os, time
from pathlib import Path
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Gated(CartPoleEnv):
    steps = 0

    def step(self, action):
        Gated.steps += 1
        while Gated.steps > 2_500 and Path(os.environ["HOME"], "gate").exists():
            time.sleep(0.05)
        return super().step(action)

gymnasium.register("Gated-v0", Gated, max_episode_steps=50)
"""


def test_ray_resumes_built_in_trials_as_if_no_node_had_failed(on_ray):
    folder = on_ray.head.folder / "project"
    (folder / "pole.py").write_text(_SLOW_CARTPOLE)
    spec = {"task": {"kind": "gym", "env": "pole:Gated-v0", "eval_episodes": 2}, "agent": "ppo"}
    spec |= {"training": {"steps": 4_096, "epochs": 4}, "budget": {"trials": 2}}
    spec |= {"search": {"pruner": "none", "only": "gamma"}, "finalists": {"count": 1, "seeds": 1}}
    for name in ("broken", "unbroken"):
        (folder / f"{name}.json").write_text(json.dumps({"name": name, **spec}))
    command = ("hpo", "run", "project/broken.json", "--config", "operator.json")
    assert sorted(survive(on_ray, "broken", *command)) == [0, 1]
    on_ray.head.run("hpo", "run", "project/unbroken.json", "--workers", 1)

    def outcome(name):
        on_ray.studies.write_policy(name, archive := BytesIO())
        files = zipfile.ZipFile(archive)
        (weights,) = [files.read(n) for n in files.namelist() if n.endswith(".safetensors")]
        return [(run.params, run.epochs) for run in on_ray.runs(name, "search")], weights

    assert outcome("broken") == outcome("unbroken")
    assert all(run.attempts.count > 1 for run in on_ray.runs("broken", "search"))
