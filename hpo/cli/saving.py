"""Writes results to the user's own files and folders."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from trials import load_policy
from trials.errors import InputError
from trials.extras import require_extra
from trials.files import replacing

if TYPE_CHECKING:
    from hpo.client import Client
    from hpo.domain.documents import StudyDocument
    from hpo.service.studies import Studies

_ONNX = "policy.onnx"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(
            f"-o is {str(path)!r}, which cannot be written ({error.strerror}). Choose another path."
        ) from None


def write_text(path: Path, text: str) -> None:
    with writing(path), replacing(path.resolve()) as temporary:
        temporary.write_text(text, encoding="utf-8")


def export_policy(
    studies: "Studies | Client", study: "StudyDocument", folder: Path, *, onnx: bool
) -> list[str]:
    """Writes the study's policy to `folder`, and returns the names of its files."""
    from trials.tasks.kind import KINDS

    of_agent = bool((kind := KINDS.get(study.settings["task"]["kind"])) and kind.uses_agent)
    if onnx and not of_agent:
        raise InputError(
            f"--onnx needs a built-in agent, but {study.name!r} has a trainer of your own. Leave "
            "it out, to get that trainer's files."
        )
    if onnx:
        require_extra("--onnx", "onnx", "onnx", "onnxscript")
    with tempfile.TemporaryFile() as packed:
        studies.write_policy(study.name, packed)
        with zipfile.ZipFile(packed) as archive, writing(folder):
            files = archive.namelist()
            clashes = [member for member in files if (folder / member).exists()]
            # Only an earlier export of an agent's policy may be replaced.
            if clashes and not (of_agent and clashes == files):
                raise InputError(
                    f"-o is {str(folder)!r}, which already holds {clashes[0]}. Choose a new folder."
                )
            folder.mkdir(exist_ok=True)
            # Unpacked aside first, so that a full disk cannot spoil an earlier export.
            with tempfile.TemporaryDirectory(dir=folder, prefix=".") as aside:
                written = [Path(archive.extract(member, aside)) for member in files]
                if onnx:
                    written.append(Path(aside, _ONNX))
                    load_policy(aside).write_onnx(written[-1])
                elif clashes:  # It would go on acting as the earlier policy did.
                    (folder / _ONNX).unlink(missing_ok=True)
                for path in written:
                    target = folder / path.relative_to(aside)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    path.replace(target)
    return files + [_ONNX] * onnx
