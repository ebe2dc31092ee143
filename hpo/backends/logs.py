"""Writes a trial's log, keeping its beginning and its end however much is written."""

import os
from contextlib import suppress
from pathlib import Path

MOST_BYTES = 1_000_000
_HEAD_BYTES = 100_000
_TAIL_BYTES = 400_000
_CUT = b"\n[hpo: the log grew too long, and its middle was cut]\n"


class BoundedLog:
    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)

    def write(self, chunk: bytes) -> None:
        with suppress(OSError):  # A full disk must not fail the trial for its log's sake.
            size = os.fstat(self.descriptor).st_size
            if size + len(chunk) > MOST_BYTES:
                os.write(self.descriptor, chunk[: max(0, _HEAD_BYTES - size)])
                kept = min(size, max(0, _TAIL_BYTES - len(chunk)))
                chunk = _CUT + os.pread(self.descriptor, kept, size - kept) + chunk[-_TAIL_BYTES:]
                os.ftruncate(self.descriptor, _HEAD_BYTES)
            os.write(self.descriptor, chunk)

    def line(self, text: str) -> None:
        self.write(text.encode(errors="replace") + b"\n")

    def close(self) -> None:
        os.close(self.descriptor)


def log_tail(path: Path, lines: int) -> str:
    try:
        text = path.read_bytes()[-4_000:].decode(errors="replace")
    except OSError:
        return ""
    return "\n".join(text.strip().splitlines()[-lines:])
