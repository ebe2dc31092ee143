"""The project fits beside a user's own libraries, and says truly how to install more of it."""

import json
import re
import subprocess

import pytest

from tests.support.product import ROOT
from trials.errors import InputError
from trials.extras import require_extra

GIT = {"url": "https://example.com/hpo.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}


@pytest.mark.parametrize(
    ("origin", "words"),
    [
        (GIT, "pip install 'rainbow-hpo[sb3] @ git+https://example.com/hpo.git@abc'"),
        ({"url": ROOT.as_uri(), "dir_info": {}}, f"pip install '{ROOT}[sb3]'"),
        ({"url": ROOT.as_uri(), "dir_info": {"editable": True}}, f"pip install -e '{ROOT}[sb3]'"),
        ({"url": (ROOT / "gone.whl").as_uri()}, "clone of the project, run `pip install '.[sb3]'"),
        ({}, "clone of the project, run `pip install '.[sb3]'"),
    ],
)
def test_advice_names_where_the_project_came_from(tmp_path, monkeypatch, origin, words):
    (record := tmp_path / "rainbow_hpo-0.1.dist-info").mkdir()
    (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=re.escape(words)):
        require_extra("This", "sb3", "no_such_module")


def test_no_page_or_message_installs_the_project_by_its_name_alone():
    found = subprocess.run(
        ["grep", "-rIE", "pip install .?rainbow-hpo[^@]*$", "README.md", "docs", "hpo", "trials"],
        cwd=ROOT,
        capture_output=True,
    )
    assert (found.returncode, found.stdout) == (1, b"")
