"""Writes results to the user's own files and folders."""

import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from trials import load_policy
from trials.common.errors import InputError
from trials.common.files import remove, remove_abandoned, replacing, temporary_in
from trials.common.plugins import require_extra

if TYPE_CHECKING:
    from hpo.client import Client
    from hpo.schemas.documents import StudyDocument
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
        remove_abandoned(temporary.parent)
        temporary.write_text(text, encoding="utf-8")


def export_policy(
    studies: "Studies | Client", study: "StudyDocument", folder: Path, *, onnx: bool
) -> list[str]:
    """Writes the study's policy to `folder`, and returns the names of its files."""
    from trials.rl.export.folder import MANIFEST
    from trials.rl.problem import problem_types

    of_agent = study.settings["task"]["kind"] in problem_types()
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
            manifests = (PurePath(each) for each in files if of_agent and each.endswith(MANIFEST))
            graphs = [each.with_name(_ONNX).as_posix() for each in manifests]
            # An export that was killed may have put some of its files in place.
            interrupted = remove_abandoned(folder)
            clashes = [member for member in files if (folder / member).exists()]
            ours = interrupted and all(_holds(folder / m, archive.getinfo(m)) for m in clashes)
            # Only an earlier export of an agent's policy may be replaced.
            if clashes and not ours and not (of_agent and clashes == files):
                raise InputError(
                    f"-o is {str(folder)!r}, which already holds {clashes[0]}. Choose a new folder."
                )
            # Unpacked aside first, so that a kill or a full disk spoils and leaves nothing there.
            remove_abandoned(folder.parent)
            aside = temporary_in(folder if folder.exists() else folder.parent)
            try:
                aside.mkdir()
                archive.extractall(aside)
                for graph in graphs:
                    if onnx:
                        load_policy((aside / graph).parent).write_onnx(aside / graph)
                    elif clashes and not ours:  # It would go on acting as the earlier policy did.
                        (folder / graph).unlink(missing_ok=True)
                _move_into(folder, aside)
            finally:
                remove(aside)
    return files + graphs * onnx


def _holds(path: Path, member: zipfile.ZipInfo) -> bool:
    return path.is_file() and zlib.crc32(path.read_bytes()) == member.CRC


def _move_into(folder: Path, aside: Path) -> None:
    if not folder.exists():
        aside.rename(folder)
        return
    for path in [each for each in aside.rglob("*") if each.is_file()]:
        target = folder / path.relative_to(aside)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
