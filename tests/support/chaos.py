"""Strikes at random while studies run, then compares the record with that of a quiet night."""

import io
import itertools
import random
import time
import zipfile
from collections import Counter
from contextlib import closing, suppress
from typing import get_args

import optuna
import psutil

from hpo.schemas.errors import ConflictError
from hpo.schemas.run import Role
from hpo.service.context import Context
from hpo.service.running import clear_leftovers
from hpo.storage import queries
from tests.support.faults import Proxy, frozen, truncate
from tests.support.product import Service, Workspace, wait_for

_PROCESSES = {
    "worker": "hpo.backends.worker",
    "trainer": "support/trainer.py",
    "controller": "hpo.server.background",
    "service": "hpo serve",
}
KILLS = [f"kill {name}" for name in _PROCESSES]
BLOWS = [
    *KILLS,
    "freeze controller",
    "freeze everything",
    "truncate a file",
    "crash database",
    "freeze database",
    "drop bytes",
]


class _Night:
    """Holds two services of one worker each, so that every study's trials run one at a time."""

    def __init__(self, workspace, postgres, longest, seed):
        self._workspace, self._postgres, self._longest = workspace, postgres, longest
        self._rng, self._proxy = random.Random(seed), postgres and Proxy(postgres.port)
        self.services = [self._start(), self._start()]

    def _start(self):
        url = {"HPO_DB": self._proxy.url(self._workspace.db)} if self._proxy else {}
        return Service(self._workspace, workers=1, **url)

    def revive(self):
        self.services = [s if s.process.poll() is None else self._start() for s in self.services]

    def strike(self, blow):
        """Returns False if there was nothing of that kind to strike."""
        workspace, rng, (verb, _, target) = self._workspace, self._rng, blow.partition(" ")
        seconds = rng.choice([0.1, 0.1, 0.3, 1]) * self._longest
        if target in _PROCESSES:
            victims = workspace.processes(_PROCESSES[target])
            victims = rng.sample(victims, min(1, len(victims)))
        elif verb == "freeze":
            victims = self._postgres.processes() if target == "database" else workspace.processes()
        elif verb == "truncate":
            victims = list(workspace.home.glob("studies/*/*/checkpoints*/[!.]*"))
        if verb == "crash":
            self._postgres.stop()
            time.sleep(rng.uniform(0.5, 2))
            self._postgres.start()
        elif verb == "drop":
            self._proxy.dropping = True
            time.sleep(min(seconds, 3))
            self._proxy.dropping = False
        elif not victims:
            return False
        elif verb == "freeze":
            with frozen(victims):
                time.sleep(seconds)
        elif verb == "kill":
            victims[0].kill()
        else:  # Most often one of the newest, which is the likeliest to be read again.
            newest = sorted(victims, key=lambda path: -path.stat().st_mtime)
            truncate(rng.choice(newest[: rng.choice([1, 3, len(newest)])]))
        return True

    def close(self):
        for service in self.services:
            with suppress(AssertionError):  # It may have started while the database was down.
                service.ready()
            service.stop()
        wait_for(lambda: not self._workspace.processes(), 10)
        home, db = self._workspace.home, self._workspace.db
        with closing(Context(home, db and self._proxy.url(db))) as context:
            clear_leftovers(context)  # As the next service to start would.
        if self._proxy:
            self._proxy.close()


def run_chaos(workspace, postgres, specs, blows, *, longest, seed=0, on_blow=lambda _: None):
    """Returns the blows that landed, and the trials. A stall lasts up to `longest` seconds.

    It fails if anything was lost, doubled, blamed or left behind.
    """
    local, names, landed = workspace.local(), [spec["name"] for spec in specs], Counter()
    for spec in specs:
        local.submit_file(workspace.write(spec))
    work = sum(spec["budget"]["trials"] for spec in specs)

    def reached(begun):
        night.revive()
        return sum(local.study(name).trials.total for name in names) >= begun

    def finished():
        night.revive()
        return all(local.study(name).state not in ("queued", "running") for name in names)

    def most_stalls():
        with local.context.database.reading() as connection:
            studies = [queries.study(connection, name) for name in names]
            runs = [
                run
                for study, role in itertools.product(studies, get_args(Role))
                for run in queries.unfinished_runs(connection, study, role)
            ]
        return max((run.attempts.stalls for run in runs), default=0)

    def lands(blow):
        # A run is given up, by design, when five attempts in a row die before they report.
        if blow in KILLS and most_stalls() >= 4:
            return False
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            return night.strike(blow)

    with closing(_Night(workspace, postgres, longest, seed)) as night:
        for place, blow in enumerate(random.Random(seed).sample(blows, len(blows)), start=1):
            due = place * work * 0.8 / len(blows)
            wait_for(lambda due=due: reached(due), 300)
            wait_for(lambda blow=blow: finished() or lands(blow), 300)
            landed[blow] += not finished()
            on_blow(landed)
        wait_for(finished, 600)
        for name in names:
            with suppress(ConflictError):  # Only one whose policy was cut after its end is resumed.
                local.resume(name)
        wait_for(finished, 300)
    (folder := workspace.folder / "quiet").mkdir()
    with closing(Workspace(folder)) as quiet:
        for spec in specs:
            quiet.local().submit_file(workspace.write(spec))
            quiet.drive(workers=1)
        for name in names:
            _require_same(name, _record(workspace, name), _record(quiet, name))
    assert len(list(workspace.home.glob("studies/*"))) == len(names)
    assert not [*workspace.home.rglob("*.partial"), *workspace.home.glob("pending/*")]
    return landed, [trial for name in names for trial in local.trials(name, 10_000).items]


def _record(workspace, name):
    """Returns all that a study has to show, apart from its times and its counts of attempts."""
    local = workspace.local()
    study, trials = local.study(name), local.trials(name, 10_000).items
    url = local.context.database.url.render_as_string(hide_password=False)
    stock = optuna.load_study(study_name=name, storage=url).trials
    assert [(t.number, t.value) for t in stock] == [(t.number, t.score) for t in trials]
    local.write_policy(name, packed := io.BytesIO())
    policy = zipfile.ZipFile(packed)
    folder = workspace.home / "studies" / local.stored(name).uid
    result = study.result and study.result.model_dump(include={"trial", "validation", "test"})
    return {
        "study": (study.state, study.trials, study.warnings, result),
        "trials": [(t.number, t.params, t.state, t.reason, t.score, t.epochs) for t in trials],
        "policy": {each: policy.read(each) for each in policy.namelist() if each != "policy.json"},
        "kept": sorted(
            (p.parent.name, len(list(p.iterdir()))) for p in folder.glob("*/checkpoints*")
        ),
    }


def _require_same(name, struck, quiet):
    for ours, theirs in zip(struck["trials"], quiet["trials"], strict=True):
        assert ours == theirs, (name, ours, theirs)
    for key in quiet:
        assert struck[key] == quiet[key], (name, key, struck[key], quiet[key])
