"""Writes a trial's log, keeping its beginning and its end however much is written."""

import io
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

MOST_BYTES = 1_000_000
_HEAD_BYTES = 100_000
_TAIL_BYTES = 400_000
_CUT = b"\n[hpo: the log grew too long, and its middle was cut]\n"
_WATCH_SECONDS = 0.02
_TRIMMING = threading.RLock()
# A child that was forked while another thread held it could never take it.
os.register_at_fork(
    before=_TRIMMING.acquire, after_in_parent=_TRIMMING.release, after_in_child=_TRIMMING.release
)


def trim(descriptor: int) -> None:
    """Cuts the middle out of a log that has grown too long."""
    with suppress(OSError):  # A full disk must not fail the trial for its log's sake.
        if os.fstat(descriptor).st_size <= MOST_BYTES:
            return
        with _TRIMMING:
            if (size := os.fstat(descriptor).st_size) > MOST_BYTES:
                tail = os.pread(descriptor, _TAIL_BYTES, size - _TAIL_BYTES)
                os.ftruncate(descriptor, _HEAD_BYTES)
                os.write(descriptor, _CUT + tail)


class _Trimmed(io.FileIO):
    def write(self, chunk: Any) -> int:
        written = super().write(chunk)
        trim(self.fileno())
        return written


def bound_standard_streams() -> None:
    """Keeps a worker's own output within bounds, once that goes to logs.

    Python's prints are trimmed as they come. Native code and children write past us, and a pipe
    would lose their last words in a crash, so a thread watches the file too.
    """

    def watch() -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            trim(1)

    raw = (_Trimmed(descriptor, "w", closefd=False) for descriptor in (1, 2))
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(each), errors="backslashreplace", line_buffering=True)
        for each in raw
    )
    threading.Thread(target=watch, daemon=True).start()


class BoundedLog:
    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)

    def write(self, chunk: bytes) -> None:
        with suppress(OSError):
            os.write(self.descriptor, chunk)
        trim(self.descriptor)

    def line(self, text: str) -> None:
        self.write(text.encode(errors="replace") + b"\n")

    def close(self) -> None:
        trim(self.descriptor)
        os.close(self.descriptor)


def log_tail(path: Path, lines: int) -> str:
    try:
        text = path.read_bytes()[-4_000:].decode(errors="replace")
    except OSError:
        return ""
    return "\n".join(text.strip().splitlines()[-lines:])
