"""Reads the settings that the command and Python take from the environment. It loads quickly."""

import os
from pathlib import Path
from typing import Any

MOST_WORKERS = 4_096


def from_environment() -> dict[str, Any]:
    given = {
        name: os.environ.get(f"HPO_{name.upper()}") for name in ("home", "db", "server", "config")
    }
    return {k: Path(v) if k in ("home", "config") else v for k, v in given.items() if v}
