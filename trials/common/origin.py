"""Says where a study file came from, and so which files and programs it may name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from trials.common.errors import InputError, shown
from trials.common.fields import CommandLine, OneOrMany, Section, Text
from trials.common.files import files_matching, with_home

if TYPE_CHECKING:
    from pandas import DataFrame


class NamedTrainer(Section):
    command: CommandLine
    cwd: Path = Path()


class Permissions(Section):
    """Holds the part of the operator's file that says what a request may use."""

    data_dir: Path | None = None
    trainers: dict[str, NamedTrainer] = {}  # noqa: RUF012
    environments: Annotated[tuple[Text, ...], OneOrMany] | None = None


class Identified(NamedTuple):
    fingerprint: str
    parts: dict[str, str]


@dataclass(frozen=True)
class Origin:
    folder: Path | None
    """The folder of a local file. It is None for a request, which is trusted less."""
    permissions: Permissions
    dataset: Callable[[str], "Path | DataFrame"]
    most_bytes: int
    most_bars: int
    function: Identified | None = None
    """The function that the caller's own process holds, if any."""
    envs: int | None = None
    dataset_settings: Callable[[str], Mapping[str, Any]] = lambda name: {}
    """Gives the keys of a `task` with which a dataset was read when it was uploaded."""

    def data_path(self, written: str, field: str = "task.data") -> Path:
        if self.folder is not None:
            return (self.folder / with_home(written)).resolve()
        root = self.permissions.data_dir
        if root is None:
            raise InputError(
                f"{field} is {shown(written)}, but the operator has set no data_dir. Upload the "
                "file with PUT /v1/datasets/NAME, and name it in task.dataset."
            )
        try:
            path = (root / written).resolve()
        except (OSError, RuntimeError):
            path = root.parent
        if not path.is_relative_to(root):
            raise InputError(
                f"{field} is {shown(written)}, which is outside the operator's data_dir. Name a "
                "file inside it, or upload a dataset."
            )
        return path

    def matching(self, pattern: str) -> list[str]:
        """Lists the files that a glob matches, as they would be written."""
        self.data_path(pattern)  # A request's pattern must not even look outside data_dir.
        root = self.folder or self.permissions.data_dir
        assert root is not None
        if self.folder is None and ".." in Path(pattern).parts:
            raise InputError(f"task.data is {shown(pattern)}. Write the pattern without '..'.")
        return files_matching(with_home(pattern) if self.folder else pattern, root)
