"""Names, finds and ends the processes that workers and trainers start."""

import ctypes
import hashlib
import os
import re
import signal
import socket
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

WORKER_MARK = "HPO_WORKER"
"""Each worker has its own value of this variable, which all that it starts inherit."""
SECRETS = (
    "HPO_DB",
    "HPO_TOKEN",
    "HPO_READ_TOKEN",
    "HPO_SERVER",
    "HPO_CONFIG",
    "PGPASSWORD",
    "RAY_AUTH_TOKEN",
)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

_MARK = re.compile(r"([0-9a-f]{12})-(\d{1,10})-[0-9a-f]{8}")


@cache
def _process_space() -> str:
    """Returns a name shared only where process ids mean the same: in one boot and one container."""
    space = f"{socket.gethostname()}:{int(psutil.boot_time())}"
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        space = f"{boot}:{Path('/proc/self/ns/pid').stat().st_ino}"
    return hashlib.sha256(space.encode()).hexdigest()[:12]


def new_mark() -> str:
    """Returns a unique word that names this process, and can be part of a file's name."""
    return f"{_process_space()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def known_dead(marked: str) -> bool:
    """Says whether the process whose mark is in this text has certainly died.

    In doubt it returns False.
    """
    found = _MARK.search(marked)
    if not found or found[1] != _process_space():
        return False
    try:
        return psutil.Process(int(found[2])).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0


def without_secrets() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in SECRETS}


def adopt_orphans() -> None:
    """Makes this process adopt its orphaned descendants.

    A trainer's grandchild then stays our descendant, even if it leaves the process group.
    """
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def dies_with_parent() -> Callable[[], object]:
    """Returns a `preexec_fn` that has the child killed when its parent dies."""
    return lambda: _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM instead of raising, so that no transaction is cut in two."""
    caught: list[int] = []
    previous = {
        number: signal.signal(number, lambda received, _: caught.append(received))
        for number in (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
    }
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _offspring() -> list[psutil.Process]:
    found = psutil.Process().children(recursive=True)
    if sys.platform != "linux" and (own := os.environ.get(WORKER_MARK)):
        found += marked(own.__eq__)  # Only Linux lets a process adopt its orphans.
    return found


def end_descendants(spared: frozenset[int] = frozenset()) -> None:
    """Kills and reaps this process's descendants, until none is left to fork another."""
    for _ in range(50):
        found = [process for process in _offspring() if process.pid not in spared]
        if not found:
            return
        kill_all(found)
        psutil.wait_procs(found, timeout=0.1)


def marked(wanted: Callable[[str], bool]) -> list[psutil.Process]:
    """Finds the workers whose mark is `wanted`, with all that they started, daemons included."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            mark = process.environ().get(WORKER_MARK)
            if mark and process.pid != os.getpid() and wanted(mark):
                found.append(process)
    return found


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def end_orphans() -> None:
    """Kills the workers of controllers that have died, and whatever those workers left running."""
    own = os.environ.get(WORKER_MARK)
    kill_all(marked(lambda mark: mark != own and known_dead(mark)))


def may_have_children() -> bool:
    """Rules children out much more cheaply than listing them would, except on macOS."""
    if not hasattr(os, "waitid"):
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants() -> frozenset[int]:
    found = _offspring() if may_have_children() else []
    return frozenset(process.pid for process in found)
