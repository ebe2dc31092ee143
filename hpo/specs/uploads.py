"""Names for the datasets that are uploaded on a user's behalf."""

import hashlib
import re
from pathlib import Path


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def dataset_name(stem: str, content: Path) -> str:
    """The same bars get the same name again, and other bars never replace them."""
    words = re.sub(r"\W+", "_", stem).strip("_")[:40] or "bars"
    return f"{words}-{file_hash(content)[:12]}"


def without_hash(name: str) -> str:
    """The part of such a name that stays when the file's bars change."""
    return re.sub(r"-[0-9a-f]{12}$", "", name)
