"""Says where in the user's own code an environment raised."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_OURS = Path(__file__).parents[2]
_LIBRARIES = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}


def place_of(error: BaseException) -> str | None:
    """Names the deepest line that is the user's, or else an installed environment's."""
    frames = [
        (Path(frame.filename), frame.lineno)
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<") and not Path(frame.filename).is_relative_to(_OURS)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((Path(error.filename), error.lineno))
    own = [each for each in frames if not any(map(each[0].is_relative_to, _LIBRARIES))]
    installed = [
        (path, line)
        for path, line in frames
        if path.parent.name not in ("importlib", "wrappers") and path.name != "registration.py"
    ]
    return next((f"{path.name}, line {line}" for path, line in reversed(own or installed)), None)


@contextmanager
def blamed() -> Iterator[None]:
    """Adds that line to an error as a note, which a trial's cause then shows."""
    try:
        yield
    except Exception as error:
        place = place_of(error)
        error.add_note(f"from the environment{f', at {place}' if place else ''}")
        raise
