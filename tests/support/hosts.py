"""Several hosts on one machine: network namespaces on a bridge, with no route out.

Each has its own name, and sees only its own folder, which is at the same path on all of them.
"""

import os
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

_ENTER = 'hostname "$0" && mount --bind "$1/hosts" /etc/hosts && mount --bind "$1" "$2" && cd "$2"'


def _ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True, text=True)


class Host:
    def __init__(self, name, address, root):
        self.name, self.address, self.seen = name, address, root
        self.folder = root / name
        """Where the test finds what this host sees at `seen`."""
        (self.folder / "tmp").mkdir(parents=True)
        self.namespace = f"hpo-test-{uuid.uuid4().hex[:8]}"

    def ip(self, *words):
        _ip("-n", self.namespace, *words)

    def start(self, *command, **environment):
        """Its output goes to the file that the returned process has as `log`."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HPO_")}
        own = {"HOME": self.seen, "TMPDIR": self.seen / "tmp"}
        own["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        inside = ["ip", "netns", "exec", self.namespace, "unshare", "--mount", "--uts", "sh", "-c"]
        inside += [f'{_ENTER} && shift 2 && exec "$@"', self.name, self.folder, self.seen]
        log = self.folder / f".{uuid.uuid4().hex}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                list(map(str, [*inside, *command])),
                env=inherited | {k: str(v) for k, v in (own | environment).items()},
                stdout=output,
                stderr=output,
            )
        process.log = log
        return process

    def run(self, *command, **environment):
        process = self.start(*command, **environment)
        assert process.wait(240) == 0, process.log.read_text()
        return process.log.read_text()

    def kill(self):
        """Ends all that was started on it, as a power cut would."""
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                own = Path(f"/proc/{process.pid}/ns/net").stat().st_ino
                if own == Path("/run/netns", self.namespace).stat().st_ino:
                    process.kill()

    def cut_off(self):
        self.ip("link", "set", "eth0", "down")

    def reconnect(self):
        self.ip("link", "set", "eth0", "up")


@contextmanager
def hosts(*names):
    with ExitStack() as stack:
        # Ray's sockets need a short path.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab", dir="/tmp")))
        made = [Host(name, f"10.77.0.{at}", root) for at, name in enumerate(names, start=1)]
        for host in made:
            try:
                _ip("netns", "add", host.namespace)
            except (OSError, subprocess.CalledProcessError) as error:
                pytest.skip(f"no network namespace can be made: {getattr(error, 'stderr', error)}")
            stack.callback(_ip, "netns", "delete", host.namespace)
            stack.callback(host.kill)
            known = ["127.0.0.1 localhost", *(f"{each.address} {each.name}" for each in made)]
            (host.folder / "hosts").write_text("\n".join(known) + "\n")
        first = made[0]
        first.ip("link", "add", "eth0", "type", "bridge")
        for host in made[1:]:
            pair = ("type", "veth", "peer", "name", "eth0", "netns", host.namespace)
            first.ip("link", "add", f"to-{host.name}", *pair)
            first.ip("link", "set", f"to-{host.name}", "master", "eth0", "up")
        for host in made:
            host.ip("address", "add", f"{host.address}/24", "dev", "eth0")
            host.ip("link", "set", "lo", "up")
            host.reconnect()
        yield made
