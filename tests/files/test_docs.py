import re

import pytest

from hpo.domain import yaml_files
from hpo.domain.dimensions import describe_space
from hpo.domain.limits import Limits
from hpo.domain.spec import StudySpec
from hpo.service.context import Context
from hpo.service.planning import draft_study
from hpo.service.sweeps.drafting import draft_sweep
from tests.support.product import ROOT


def test_the_documented_space_is_the_declared_one():
    text = (ROOT / "docs/space.md").read_text()
    for name, *rest in (each.cells() for each in describe_space("rainbow")):
        assert f"| `{name}` | {' | '.join(rest)} |" in text


def test_the_documented_defaults_are_the_real_ones():
    block = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/studies.md").read_text(), re.DOTALL)[1]
    shown = StudySpec(**yaml_files.parse(block.encode(), Limits(), "studies.md"))
    bare = StudySpec(name="bare", task=shown.task.model_dump(exclude_none=True))
    sections = {"training", "search", "finalists", "score", "resources"}
    assert shown.model_dump(include=sections) == bare.model_dump(include=sections)


@pytest.mark.parametrize(
    "path",
    sorted([*ROOT.glob("examples/**/*.yaml"), *ROOT.glob("hpo/cli/demos/*")]),
    ids=lambda p: p.name,
)
def test_each_shipped_file_is_valid(path, tmp_path):
    written = yaml_files.read_file(path, Limits())
    draft = draft_sweep if "matrix" in written else draft_study
    assert draft(written, Context(tmp_path), path.parent).written == written
