"""Names the datasets that are uploaded on a user's behalf."""

import hashlib
import re
from pathlib import Path

from trials.files import files_matching, with_home


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def dataset_name(stem: str, content: Path) -> str:
    """Names a file by its stem and its hash, so that other content never replaces it.

    The same file gets the same name again.
    """
    words = re.sub(r"\W+", "_", stem).strip("_")[:40] or "bars"
    return f"{words}-{file_hash(content)[:12]}"


def local_files(pattern: str, folder: Path) -> list[str]:
    """Lists the files that a study file in `folder` means by a path or a glob."""
    path = with_home(pattern)
    return [path] if (folder / path).is_file() else files_matching(path, folder)
