"""Names the datasets that are uploaded on a user's behalf."""

import hashlib
import re
from pathlib import Path


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def dataset_name(stem: str, content: Path) -> str:
    """Names a file by its stem and its hash, so that other content never replaces it.

    The same file gets the same name again.
    """
    words = re.sub(r"\W+", "_", stem).strip("_")[:40] or "bars"
    return f"{words}-{file_hash(content)[:12]}"


def without_hash(name: str) -> str:
    """Returns the part of a dataset's name that stays the same when the file's content changes."""
    return re.sub(r"-[0-9a-f]{12}$", "", name)
