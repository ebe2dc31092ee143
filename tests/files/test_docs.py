import re

import pytest

from hpo.config import yaml_files
from hpo.config.dimensions import describe_space
from hpo.config.study_file import StudySpec
from hpo.schemas.limits import Limits
from hpo.service.context import Context
from hpo.service.planning import draft_study
from hpo.sweeps.drafting import draft_sweep
from tests.support.markets import SPACES
from tests.support.product import ROOT


@pytest.mark.parametrize("agent", SPACES)
def test_the_documented_space_is_the_declared_one(agent):
    text = (ROOT / "docs/space.md").read_text()
    for name, *rest in (each.cells() for each in describe_space(agent)):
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


def test_the_example_of_vtrace_gives_the_targets_that_it_states():
    block = re.search(r"```python\n(.*?)```", (ROOT / "docs/maths.md").read_text(), re.DOTALL)[1]
    exec(block, names := {})
    assert block.endswith(", ".join(f"{float(each):.3f}" for each in names["targets"]) + "\n")


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
