"""Builds the responses that are files."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO
from urllib.parse import quote

from fastapi.responses import HTMLResponse, StreamingResponse

from hpo.sweeps.schedules import Local

# The page carries its scripts inside it, and may load nothing.
_SELF_CONTAINED = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


def attachment(filename: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename, safe='')}"}


def self_contained(page: str) -> HTMLResponse:
    return HTMLResponse(page, headers={"Content-Security-Policy": _SELF_CONTAINED})


def policy_archive(service: Local, study: str) -> StreamingResponse:
    return _streamed(partial(service.write_policy, study), f"{study}-policy.zip", "application/zip")


def test_rows(service: Local, study: str) -> StreamingResponse:
    return _streamed(partial(service.write_test_rows, study), f"{study}-test.csv", "text/csv")


def _streamed(write: Callable[[IO[bytes]], None], name: str, kind: str) -> StreamingResponse:
    packed = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        write(packed)
    except BaseException:
        packed.close()
        raise

    def chunks() -> Iterator[bytes]:
        with packed:
            packed.seek(0)
            yield from iter(lambda: packed.read(1 << 20), b"")

    headers = attachment(name) | {"Content-Length": str(packed.tell())}
    return StreamingResponse(chunks(), media_type=kind, headers=headers)
