"""A real Ray cluster on loopback.

Ray asks cloud metadata addresses and a public DNS server about its machine unless told not to. So
it is told, and is started only inside a network namespace that has loopback and nothing else.
"""

import os
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.gpus import install_driver
from tests.support.product import wait_for

INSIDE = "RAINBOW_TEST_RAY_HOME"
RAY = Path(sys.executable).with_name("ray")
ADDRESS = "127.0.0.1:6379"


@contextmanager
def sealed_namespace(home):
    """Yields the start of a command that runs inside it, and that command's environment."""
    name = f"hpo-test-{uuid.uuid4().hex[:8]}"
    try:
        subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        why = getattr(error, "stderr", error)
        pytest.skip(f"Ray needs a network namespace, and none can be made: {why}")
    try:
        inside = ["ip", "netns", "exec", name]
        subprocess.run([*inside, "ip", "link", "set", "lo", "up"], check=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        quiet = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        yield inside, os.environ | quiet | {"HOME": str(home), INSIDE: str(home)}
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)


class Cluster:
    """Two nodes of one core. Neither can see the folder `hidden`, where the controller works."""

    def __init__(self, hidden):
        working = [name for name, facts in psutil.net_if_stats().items() if facts.isup]
        assert working == ["lo"], "Ray must be started inside `sealed_namespace`"
        self._home, self._hidden, self.nodes = Path(os.environ[INSIDE]), hidden, []

    def start(self):
        subprocess.run([RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
        head = "--head --block --port=6379 --node-ip-address=127.0.0.1 --include-dashboard=false"
        size = "--num-cpus=1 --num-gpus=0 --object-store-memory=100000000"
        self._start(RAY, "start", *head.split(), *size.split(), f"--temp-dir={self._home}")
        self.add_node()

    def add_node(self, cores=1, gpus=0):
        environment = {}
        if gpus:
            environment = {
                "PYTHONPATH": os.pathsep.join(
                    [install_driver(self._home), *filter(None, [os.environ.get("PYTHONPATH")])]
                ),
                "CUDA_VISIBLE_DEVICES": "1",
            }
        script = Path(__file__).with_name("ray_node.py")
        return self._start(
            sys.executable, "-P", script, ADDRESS, str(cores), str(gpus), **environment
        )

    def _start(self, *command, **environment):
        log = self._home / f"node-{len(self.nodes)}.log"
        hide = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            'mount -t tmpfs none "$0" && exec "$@"',
            self._hidden,
        ]
        with log.open("w") as output:
            node = subprocess.Popen(
                [*hide, *command],
                env=os.environ | {"PYTHONUNBUFFERED": "1"} | environment,
                stdout=output,
                stderr=output,
                cwd="/",
            )
        self.nodes.append(node)
        wait_for(lambda: node.poll() is not None or "runtime started" in log.read_text(), 120)
        assert node.poll() is None, log.read_text()
        return node

    def processes(self, node):
        return [own := psutil.Process(node.pid), *own.children(recursive=True)]

    def kill(self, node):
        for process in self.processes(node) if node.poll() is None else ():
            with suppress(psutil.Error):
                process.kill()
        node.wait()

    def close(self):
        for node in reversed(self.nodes):
            self.kill(node)
