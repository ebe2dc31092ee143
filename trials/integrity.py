"""Tells whether a stored safetensors file is still whole. It loads no torch."""

import json
import zlib
from pathlib import Path

from safetensors import SafetensorError, safe_open

UNSEALED = {"crc32": "--------"}
"""With this in a file's metadata, `sealed` can put the checksum of its tensors there."""
_LENGTH_BYTES = 8
_PIECE = 1 << 22


def _tensors_start(content: bytes) -> int:
    return _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")


def sealed(content: bytes) -> bytes:
    start = _tensors_start(content)
    tensors = memoryview(content)[start:]
    blank, checksum = (json.dumps(s) for s in (UNSEALED["crc32"], f"{zlib.crc32(tensors):08x}"))
    return content[:start].replace(blank.encode(), checksum.encode(), 1) + tensors


def is_whole(path: Path) -> bool:
    """Checks the file's header against its length, and its checksum if it has one."""
    try:
        with safe_open(path, framework="numpy") as opened:
            expected = (opened.metadata() or {}).get("crc32")
        if expected is None:
            return True
        with path.open("rb") as file:
            file.seek(_tensors_start(file.read(_LENGTH_BYTES)))
            checksum = 0
            while piece := file.read(_PIECE):
                checksum = zlib.crc32(piece, checksum)
    except (SafetensorError, OSError):
        return False
    return bool(f"{checksum:08x}" == expected)
