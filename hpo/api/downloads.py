"""Builds the responses that are files."""

import tempfile
from collections.abc import Iterator
from urllib.parse import quote

from fastapi.responses import HTMLResponse, StreamingResponse

from hpo.service.local import Local

# The page carries its scripts inside it, and may load nothing.
_SELF_CONTAINED = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


def attachment(filename: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename, safe='')}"}


def self_contained(page: str) -> HTMLResponse:
    return HTMLResponse(page, headers={"Content-Security-Policy": _SELF_CONTAINED})


def policy_archive(service: Local, study: str) -> StreamingResponse:
    packed = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        service.write_policy(study, packed)
    except BaseException:
        packed.close()
        raise

    def chunks() -> Iterator[bytes]:
        with packed:
            packed.seek(0)
            yield from iter(lambda: packed.read(1 << 20), b"")

    headers = attachment(f"{study}-policy.zip") | {"Content-Length": str(packed.tell())}
    return StreamingResponse(chunks(), media_type="application/zip", headers=headers)
