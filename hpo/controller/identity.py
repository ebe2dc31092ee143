"""Names a controller, so that another on its machine can tell at once that it has died."""

import os
import socket
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


@cache
def _process_space() -> str:
    """Returns a name shared only where process ids mean the same: in one boot and one container."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}:{Path('/proc/self/ns/pid').stat().st_ino}"
    return f"{socket.gethostname()}:{int(psutil.boot_time())}"


def new_holder() -> str:
    return f"{_process_space()} {os.getpid()} {uuid.uuid4().hex[:8]}"


def known_dead(holder: str) -> bool:
    """Says whether the controller that holds a lease has certainly died.

    In doubt it returns False, and the lease then simply runs out.
    """
    space, pid, _ = holder.rsplit(" ", 2)
    if space != _process_space():
        return False
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
