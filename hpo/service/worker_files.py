"""Takes the files that a run saved from the outside worker that trained it."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpo.schemas.errors import ConflictError, TooLargeError
from hpo.service.context import Context
from hpo.service.outside import driving, require_worker
from hpo.storage import queries
from trials.common.errors import InputError
from trials.common.files import bytes_in, remove, temporary_in

_UNAWAITED = "The study is not waiting for the files of that run and attempt."


@contextmanager
def receiving(context: Context, name: str, number: int) -> Iterator[Path]:
    """Yields a path for the zip archive of a run's files, and deletes it afterwards."""
    with context.database.reading() as connection:
        require_worker(context.actor, study := queries.study(connection, name))
    if number not in study.progress.awaited:
        raise ConflictError(_UNAWAITED)
    path = temporary_in(context.home.study(study.uid).path)
    try:
        yield path
    finally:
        remove(path)


def put(context: Context, name: str, number: int, attempt: int, archive: Path) -> None:
    unpacked = temporary_in(archive.parent)
    try:
        _unpack(archive, unpacked, context.limits.policy_bytes)
        with driving(context, name) as driver:
            run, awaited = driver.find(number), driver.study.progress.awaited
            held_by = run.attempts.worker, run.attempts.count
            if held_by != (context.actor.name, attempt) or number not in awaited:
                raise ConflictError(_UNAWAITED)
            remove(place := driver.folder.checkpoints(run))
            place.parent.mkdir(exist_ok=True)
            unpacked.rename(place)
            driver.take_files(run, bytes_in(place))
            driver.stages.clean_up()
    finally:
        remove(unpacked)


def _unpack(archive: Path, folder: Path, most_bytes: int) -> None:
    """`zipfile` makes no link, writes nothing outside the folder, and holds to the sizes given."""
    try:
        with zipfile.ZipFile(archive) as opened:
            if sum(each.file_size for each in opened.infolist()) > most_bytes:
                raise TooLargeError(
                    f"The files are larger than the limit of {most_bytes:,} bytes "
                    "(limits.policy_bytes). Send less."
                )
            folder.mkdir()
            opened.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise InputError(f"The body is no sound zip archive ({error}). Send it again.") from None
