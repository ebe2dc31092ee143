"""Records what a release stores and offers: `python -m tests.release.record FOLDER`.

Run it in a checkout of the release, and commit FOLDER as tests/release/COMMIT. It then stays as it
is for good, and `test_released` holds every later commit to it.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np

import hpo
from hpo.sweeps import endings
from tests.release.names import public_names
from tests.support.baskets import closes, write_files
from tests.support.markets import frame
from tests.support.postgres import Postgres
from tests.support.product import Service, Workspace

# Studies remember where their files were, so the fixtures are made at a path that says nothing.
SCRATCH = Path("/tmp/rainbow-hpo-release")
TRAINER = """
import json, os, time
trial = json.load(open(os.environ["HPO_TRIAL"]))
x, shape = trial["params"]["x"], trial["params"]["shape"]
assert shape != "broken"
for epoch in range(trial["last_epoch"] + 1, trial["epochs"] + 1):
    time.sleep(0.02)
    open(trial["checkpoint_dir"] + "/model.txt", "w").write(str(trial["seed"]))
    print(json.dumps({"epoch": epoch, "score": (x - 0.3) ** 2 + (shape == "flat") + 1 / epoch}))
"""
ENVIRONMENT = """
import gymnasium, numpy as np

class Crane(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (6, 6, 1), np.float32)
    action_space = gymnasium.spaces.Box(np.float32([-2, 0]), np.float32([2, 5e6]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(0, 255, (6, 6, 1)).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], -abs(float(action[0]) - 1), False, False, {}

gymnasium.register("Crane-v0", Crane, max_episode_steps=5)
"""
SCRIPT = """
for behind in 3 0 1; do echo "accuracy: $(($1 - behind))"; done
"""
OPERATOR = {"trainers": {"bowl": {"command": ["python3", "-S", "-c", TRAINER], "cwd": "/"}}}

TINY = {
    "budget": {"trials": 2},
    "training": {"steps": 960, "epochs": 3, "envs": 8, "steps_per_update": 16, "width": 8},
    "finalists": {"count": 1, "seeds": 2},
}
RAINBOW = {"dueling_hidden_dim": 8, "batch_size": 16, "num_atoms": 11, "use_ensemble": False}
SPACES = {"rainbow": RAINBOW | {"buffer_size": 400}, "ppo": {}, "impala": {}}
MARKET = {"kind": "market", "data": "bars.csv", "features": ["signal"], "min_trades": 3}
GYM = {"kind": "gym", "env": "CartPole-v1", "eval_episodes": 2}
BASKET = {"kind": "market", "data": "bars/*.csv", "min_trades": 3}
OWN_GYM = {"kind": "gym", "env": "crane:Crane-v0", "eval_episodes": 2}
BOWL = {
    "task": {"kind": "command", "trainer": "bowl", "direction": "minimize"},
    "agent": "none",
    "space": {"x": {"low": 0.0, "high": 1.0}, "shape": {"choices": ["round", "flat", "broken"]}},
    "budget": {"trials": 14},
    "training": {"epochs": 4},
    "finalists": {"count": 2, "seeds": 2},
}
STUDIES = {
    "market": {**TINY, "task": MARKET, "space": SPACES["rainbow"]},
    "gym": {**TINY, "task": GYM, "agent": "ppo"},
    "command": BOWL,
    "in-finalists": BOWL | {"budget": {"trials": 3}, "warm_start": "command"},
    "in-mid-trial": {
        "task": MARKET,
        "space": SPACES["rainbow"],
        "budget": {"trials": 1},
        "training": TINY["training"] | {"steps": 9_600, "epochs": 6},
        "finalists": {"count": 0},
    },
    "basket": {**TINY, "task": BASKET, "space": SPACES["rainbow"]},
    "own-gym": {**TINY, "task": OWN_GYM, "agent": "ppo"},
    "script": {
        "task": {
            "kind": "command",
            "command": ["sh", "-c", SCRIPT, "sh", "{x}"],
            "cwd": "/",
            "score_pattern": "accuracy: ([0-9.]+)",
        },
        "agent": "none",
        "space": {"x": {"low": 10, "high": 99}},
        "budget": {"trials": 3},
        "finalists": {"count": 0},
    },
    "external": BOWL | {"task": {"kind": "external"}, "budget": {"trials": 2}},
}
EXTENDED = {"market": 1, "gym": 1, "command": 6, "basket": 1, "script": 2, "plan-2": 2}
BATCH = {
    "name": "batch",
    "study": BOWL | {"budget": {"trials": 2}, "finalists": {"count": 0}},
    "matrix": {"search.seed": [1, 2]},
}
NIGHTLY = {
    "name": "nightly",
    "study": STUDIES["market"] | {"task": {"kind": "market", "min_trades": 3}},
    "matrix": {"task.data": ["bars.csv", "gone.csv"]},
    "schedule": {"cron": "0 2 29 2 *"},
    "warm_start": True,
}


def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    for step in range(3):
        trial.report(x + step, step)
    return x + len(trial.suggest_categorical("layers", [[8], [8, 8]]))


def tune(workspace, trials):
    where = {"home": workspace.home, "db": workspace.db, "workers": 1, "progress": False}
    keys = {"direction": "maximize", "n_trials": trials, "finalists": {"count": 0}}
    return hpo.tune(objective, name="function", **keys, **where)


def documents(local):
    studies = local.studies().items
    found = {
        "studies": {study.name: study for study in studies},
        "trials": {study.name: local.trials(study.name).items for study in studies},
        "sweeps": {name: local.sweep(name) for name in ("batch", "nightly")},
        "schedule": local.schedule("nightly"),
    }
    return json.loads(json.dumps(found, default=lambda model: model.model_dump(mode="json")))


def go_on(workspace):
    """Resumes the paused studies, and extends the finished ones."""
    local = workspace.local()
    for name in ("in-finalists", "in-mid-trial"):
        local.resume(name)
    stored = {study.name: study.spec for study in local.studies().items}
    for name in [each for each in EXTENDED if each in stored]:
        budget = {"trials": stored[name]["budget"]["trials"] + EXTENDED[name]}
        local.submit_file(workspace.write(stored[name] | {"budget": budget}))
    driven = stored.keys() & {*STUDIES, *EXTENDED} - {"external"}
    workspace.drive(lambda: all(local.study(n).state == "finished" for n in driven), workers=1)


def _fill(workspace):
    local = workspace.local()
    stops = {
        "in-finalists": lambda name: "finalists" in (local.study(name).message or ""),
        "in-mid-trial": lambda name: any(len(t.epochs) > 1 for t in local.trials(name).items),
    }
    local.submit_sweep_file(workspace.write(BATCH))
    shutil.copy(workspace.folder / "bars.csv", gone := workspace.folder / "gone.csv")
    local.add_schedule(NIGHTLY, None, may_change=False)
    gone.unlink()
    local.trigger_schedule("nightly")
    workspace.drive(workers=1)
    endings.close_runs(local.context)
    tune(workspace, 3)
    for name, study in STUDIES.items():
        local.submit_file(workspace.write({"name": name, **study}))
        if name in stops:
            workspace.drive(lambda name=name: stops[name](name), workers=1)
            local.pause(name)
        elif name != "external":
            workspace.drive(workers=1)
    service = Service(workspace, workers=0).ready()
    service.client.upload("uploaded", workspace.folder / "bars.csv")
    service.client.tell("external", service.client.ask("external"), score=0.5)
    service.stop()


def _export(workspace):
    """Writes a policy of each agent on each kind of task, with what it does."""
    env, folder = gymnasium.make("CartPole-v1"), workspace.folder / "policies"
    env.observation_space.seed(0)
    seen = [env.observation_space.sample().clip(-2, 2).tolist() for _ in range(100)]
    for agent, space in SPACES.items():
        for task in (MARKET, GYM):
            name = f"{task['kind']}-{agent}"
            workspace.run({"name": name, **TINY, "task": task, "agent": agent, "space": space}, 1)
            workspace.hpo("export", name, "-o", folder / name)
            if task is MARKET:
                did = workspace.json("predict", folder / name, "bars.csv", "-o", "rows.csv")
                (workspace.folder / "rows.csv").rename(folder / f"{name}.csv")
            else:
                policy = hpo.load_policy(folder / name)
                did = {"observations": seen, "actions": [policy.act(each) for each in seen]}
            (folder / f"{name}.json").write_text(json.dumps(did))
    for name in ("basket", "own-gym"):
        workspace.run({"name": name, **STUDIES[name]}, 1)
        workspace.hpo("export", name, "-o", folder / name)
    workspace.hpo("predict", folder / "basket", "bars/*.csv", "-o", folder / "basket.csv")
    images = np.random.default_rng(0).integers(256, size=(20, 6, 6, 1)).tolist()
    actions = [hpo.load_policy(folder / "own-gym").act(each).tolist() for each in images]
    (folder / "own-gym.json").write_text(json.dumps({"observations": images, "actions": actions}))


def _pack(folder, target, *names):
    def anonymous(member):
        member.uname = member.gname = ""
        return member

    with tarfile.open(target, "w:xz") as archive:
        for name in names:
            archive.add(folder / name, name, filter=anonymous)


def _workspace(name, db=None):
    (folder := SCRATCH / name).mkdir(parents=True)
    bars = frame(400, signal=lambda table: table["Close"].pct_change().fillna(0))
    bars.to_csv(folder / "bars.csv", index=False, float_format="%.4f")
    write_files(folder / "bars", closes(700).round(3))
    (folder / "crane.py").write_text(ENVIRONMENT)
    return closing(Workspace(folder, db, **OPERATOR))


def main(target):
    target.mkdir(parents=True)
    with _workspace("policies") as exported:
        _export(exported)
        _pack(exported.folder, target / "policies.tar.xz", "policies", "bars.csv", "bars")
    with closing(Postgres()) as postgres:
        for name, db in (("postgres", postgres.new_database()), ("sqlite", None)):
            with _workspace(name, db) as workspace:
                folder = workspace.folder
                _fill(workspace)
                (folder / "stored.json").write_text(json.dumps(documents(workspace.local())))
                workspace.close()  # SQLite then folds its log into its one file.
                shutil.copytree(folder, kept := SCRATCH / f"{name}-kept")
                if db:
                    dump = [postgres.binaries / "pg_dump", "--no-owner", "-f", kept / "dump.sql"]
                    subprocess.run([*dump, db], check=True)
                go_on(workspace)
                (kept / "continued.json").write_text(json.dumps(documents(workspace.local())))
                names = [each.name for each in kept.iterdir() if each.suffix != ".log"]
                _pack(kept, target / f"{name}.tar.xz", *sorted(names))
                if not db:
                    shutil.copytree(exported.folder / "policies", folder / "policies")
                    service = Service(workspace, workers=0).ready()
                    names = public_names(workspace, service)
                    (target / "names.json").write_text(json.dumps(names, indent=1) + "\n")
                    service.stop()
    shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
