"""Finds what is wrong with the home, so that a study pauses for it and no trial is blamed."""

import errno
import shutil
from pathlib import Path

from hpo.schemas.limits import Limits
from hpo.storage.home import Home
from hpo.storage.study import Study
from trials.common.files import remove, temporary_in

_FULL = (errno.ENOSPC, errno.EDQUOT)
_UNWRITABLE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.EIO, errno.ESTALE)


class HomeError(Exception):
    """The study cannot go on until its home or its trainer is mended. The text is for the user."""


def disk_fault(home: Home, error: BaseException) -> str | None:
    """Words an error if it shows that the home cannot be written to."""
    if not isinstance(error, OSError):
        return None
    if error.errno in _FULL:
        return f"The disk of {home.path} is full. Make room, then resume."
    if error.errno in _UNWRITABLE:
        return (
            f"The home {home.path} cannot be written to ({error.strerror}). Mend that, then resume."
        )
    return None


def low_disk(home: Home, limits: Limits) -> str | None:
    try:
        home.make()
        free, needed = shutil.disk_usage(home.path).free, limits.free_disk_bytes
    except OSError as error:
        return disk_fault(home, error)
    if free >= needed:
        return None
    return (
        f"The disk of {home.path} is nearly full: {free / 1e6:,.0f} MB are free, and "
        f"limits.free_disk_bytes asks for {needed / 1e6:,.0f} MB. Make room, then resume."
    )


def damaged_inputs(home: Home, study: Study) -> str | None:
    damaged = study.plan.task.damaged_inputs(home.study(study.uid).path)
    if present := [path for path in damaged if path.exists()]:
        return f"Its own copy of its data, {present[0]}, is damaged. Run its study file again."
    if damaged:
        return (
            f"Its data is not under the home {home.path}. Set HPO_HOME to the home that it was "
            "created with, or run its study file again."
        )
    return None


def require_sound(home: Home, study: Study, folder: Path) -> None:
    """Raises `HomeError` if the study's inputs are damaged, or a trial's `folder` takes no file."""
    if why := damaged_inputs(home, study):
        raise HomeError(why)
    probe = temporary_in(folder)
    try:
        probe.write_bytes(b"probe")
    except OSError as error:
        if why := disk_fault(home, error):
            raise HomeError(why) from None
    finally:
        remove(probe)
