"""Names a process, so that another on its machine can tell at once that it has died."""

import hashlib
import os
import re
import socket
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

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
