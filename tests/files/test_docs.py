import re

import pytest

from hpo.config import yaml_files
from hpo.schemas.limits import Limits
from hpo.service.context import Context
from hpo.service.planning import draft_study
from hpo.sweeps.drafting import draft_sweep
from scripts import reference
from tests.support.product import ROOT


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_that_of_todays_code(name):
    assert (reference.DOCS / name).read_text() == reference.page(name), "run `make docs`"


def test_the_manual_leaves_earlier_releases_to_the_changelog():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    past = re.compile(r"(earlier|older|first|last|previous) release|5b33c7e|aca8b3b")
    assert [each.name for each in pages if past.search(each.read_text())] == []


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
