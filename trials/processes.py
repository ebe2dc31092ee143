"""Keeps our secrets from a trainer's processes, and ends them all with their trial."""

import ctypes
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import psutil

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


def signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def end_descendants(spared: frozenset[int] = frozenset()) -> None:
    """Kills and reaps this process's descendants, until none is left to fork another."""
    for _ in range(50):
        found = [p for p in psutil.Process().children(recursive=True) if p.pid not in spared]
        if not found:
            return
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(found, timeout=0.1)


def has_children() -> bool:
    """Says whether this process has children, much more cheaply than listing them would."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants() -> frozenset[int]:
    found = psutil.Process().children(recursive=True) if has_children() else []
    return frozenset(process.pid for process in found)
