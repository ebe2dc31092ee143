"""The project fits beside a user's own libraries, and says truly how to install more of it."""

import json
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.product import ROOT, toy_study
from trials.common.errors import InputError
from trials.common.plugins import require_extra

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


@pytest.mark.parametrize(
    ("name", "versions"), [("torch", ["2.11.0+cu130", "2.14.1"]), ("optuna", ["5.0.0", "5.2.0"])]
)
def test_a_users_own_version_is_accepted(name, versions):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (needed,) = (each for each in map(Requirement, listed) if each.name == name)
    assert list(needed.specifier.filter(versions)) == versions


def test_an_optuna_with_other_tables_is_refused_before_anything_is_stored(workspace):
    script = (
        "from optuna.storages._rdb.models import TrialModel; import sqlalchemy as sql;"
        "TrialModel.__table__.append_column(sql.Column('rung', sql.Integer));"
        "from hpo.cli.app import main; main()"
    )
    command = [sys.executable, "-c", script, "run", workspace.write(toy_study())]
    done = subprocess.run(command, env=workspace.environment(), capture_output=True, text=True)
    assert done.returncode == 2 and "its table trials differs in rung. Run `pip" in done.stderr
    assert "Traceback" not in done.stderr and not list(workspace.home.glob("*.db"))
