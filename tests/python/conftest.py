import subprocess
import sys

import pytest


@pytest.fixture
def here(workspace, monkeypatch):
    """Makes this process a user's, in the workspace."""
    monkeypatch.chdir(workspace.folder)
    monkeypatch.delenv("HPO_DB", raising=False)
    monkeypatch.setenv("HPO_HOME", str(workspace.home))
    return workspace


@pytest.fixture
def python():
    def start(workspace, *arguments):
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=workspace.folder,
            env=workspace.environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start
