"""Uses the product as a user does: by its command, and as a service on loopback."""

import json
import logging
import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import httpx
import psutil
import pytest
from typer.testing import CliRunner

from hpo.cli.app import main
from hpo.client import Client
from hpo.reporting import terminal
from hpo.service.context import Context
from hpo.service.running import start_controller
from hpo.storage.change import changing
from hpo.sweeps.schedules import Local

ROOT = Path(__file__).resolve().parents[2]
TINY_MARKET = {
    "space": {"dueling_hidden_dim": 16, "batch_size": 16, "num_atoms": 11, "ensemble_size": 2},
    "budget": {"trials": 3},
    "training": {"steps": 960, "epochs": 3, "steps_per_update": 16, "width": 16},
    "finalists": {"count": 2, "seeds": 2},
}


def trainer(mode="good", pause=0.0):
    return [sys.executable, "-S", str(Path(__file__).with_name("trainer.py")), mode, str(pause)]


TRAINERS = {"quick": {"command": trainer()}, "slow": {"command": trainer(pause=0.15)}}


def toy_study(name="toy", task=None, trials=4, **keys):
    """One dimension, for a trainer that takes no time."""
    return {
        "name": name,
        "task": task or {"kind": "command", "command": trainer()},
        "agent": "none",
        "space": {"x": {"low": 0.0, "high": 1.0}},
        "budget": {"trials": trials},
        "training": {"epochs": 3},
        "finalists": {"count": 0},
        **keys,
    }


def named(trainer_name):
    return {"kind": "command", "trainer": trainer_name}


def market_study(name="tiny", data="bars.csv", task=None, **keys):
    return {
        "name": name,
        "task": {"kind": "market", "data": data, **(task or {})},
        **TINY_MARKET,
        **keys,
    }


def finish_queued(local, sweep):
    """Ends the waiting studies of a sweep's latest run, without training them."""
    for entry in local.sweep(sweep).studies:
        with changing(local.context.database, entry.name) as change:
            if change.study.state == "queued":
                change.study.finish()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


class Workspace:
    """A folder with a home in it. Every process started here carries its mark."""

    def __init__(self, folder, db=None, **operator):
        self.folder, self.db, self.mark = folder, db, uuid.uuid4().hex
        self.home, self.config = folder / "home", folder / "operator.json"
        self.configure(**operator)
        self._contexts = []

    def configure(self, **operator):
        self.config.write_text(json.dumps({"trainers": TRAINERS, "data_dir": ".", **operator}))

    def environment(self, **more):
        own = {"HPO_HOME": str(self.home), "HPO_CONFIG": str(self.config), "HPO_DB": self.db or ""}
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("HPO_")
        }
        return inherited | own | {"TEST_MARK": self.mark} | more

    def write(self, spec):
        path = self.folder / f"{spec['name']}.json"
        path.write_text(json.dumps(spec))
        return path

    def start(self, *arguments, stderr=subprocess.PIPE, **environment):
        return subprocess.Popen(
            [sys.executable, "-m", "hpo", *map(str, arguments)],
            cwd=self.folder,
            env=self.environment(**environment),
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def hpo(self, *arguments, status=0, **environment):
        """Runs the command in this process, unless it needs plugins, which load only once."""
        if "HPO_PLUGINS" in environment:
            process = self.start(*arguments, **environment)
            (stdout, stderr), code = process.communicate(timeout=300), process.returncode
        else:
            stdout, stderr, code = self._invoke(arguments, self.environment(**environment))
        assert code == status, stdout + stderr
        assert status == 1 or "Traceback" not in stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def _invoke(self, arguments, environment):
        del environment["TEST_MARK"]  # Warm workers outlive the workspace.
        with (
            patch.dict(os.environ, environment, clear=True),
            patch.object(sys, "argv", ["hpo", *map(str, arguments)]),
            patch.object(logging.root, "handlers", []),
            chdir(self.folder),
            CliRunner().isolation() as (stdout, stderr, _),
            pytest.raises(SystemExit) as leaving,
        ):
            terminal.console.cache_clear()
            try:
                main()
            finally:
                sys.stdout.flush()
                sys.stderr.flush()
                printed = stdout.getvalue().decode(), stderr.getvalue().decode()
        return *printed, leaving.value.code or 0

    def json(self, *arguments, **options):
        def refuse(word):
            raise AssertionError(f"{word} is not strict JSON")

        return json.loads(self.hpo(*arguments, "--json", **options).stdout, parse_constant=refuse)

    def context(self):
        self._contexts.append(Context(self.home, self.db, self.config))
        return self._contexts[-1]

    def local(self):
        return Local(self.context())

    def drive(self, until=None, workers=2):
        """Turns a real controller in this process, by default until no study is left to run."""
        local = self.local()
        controller = start_controller(local.context, workers)

        def idle():
            return all(s.state not in ("queued", "running") for s in local.studies().items)

        deadline = time.monotonic() + 200
        try:
            while not (until() if until else idle() and not controller.draining):
                assert time.monotonic() < deadline, "waited in vain"
                controller.step()
        finally:
            controller.close()

    def run(self, spec, workers=2):
        local = self.local()
        local.submit_file(self.write(spec))
        self.drive(workers=workers)
        return local.study(spec["name"]), local.trials(spec["name"], 1_000).items

    def processes(self, containing=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("TEST_MARK") == self.mark
                if ours and containing in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        for context in self._contexts:
            context.close()


class Service:
    def __init__(self, workspace, workers=2, token=None, **environment):
        self.log = workspace.folder / f"service-{uuid.uuid4().hex}.log"
        self.token = token
        arguments = ("serve", "--port", 0, "--workers", workers)
        environment["HPO_TOKEN"] = token or ""
        with self.log.open("w") as log:
            self.process = workspace.start(*arguments, stderr=log, **environment)

    def ready(self):
        def address():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"http://[\d.]+:\d+", self.log.read_text())

        self.url = wait_for(address)[0]
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60)
        self.client = Client(self.url, self.token)
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(timeout=30)
