"""Runs the README's examples, and the one that opens each page, on a very small budget."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from hpo.config import yaml_files
from hpo.schemas.limits import Limits
from tests.support.markets import frame
from tests.support.product import ROOT, Service

_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
_BRIEF = {
    "budget": {"trials": 1},
    "training": {"steps": 600, "epochs": 2, "width": 16},
    "finalists": {"count": 1, "seeds": 1},
}
# Those for contributors show no use of the product, and the others have tests of their own.
_ELSEWHERE = {
    "architecture",
    "extending",
    "figures",
    "machines",
    "maths",
    "python",
    "scaling",
    "tutorial",
}
_PAGES = sorted(ROOT.glob("docs/*.md"))


@pytest.fixture(scope="module")
def reader(module_workspace):
    """Has the files that the examples name, a service, and the README's finished study."""
    folder = module_workspace.folder
    (folder / "bars").mkdir()
    (folder / "examples").symlink_to(ROOT / "examples")
    for seed, name in enumerate(("spy", "prices", "bars/ES", "bars/NQ")):
        bars = frame(seed=seed)
        bars[bars.columns[0]] = pd.date_range("1991-01-04", periods=len(bars), freq="7D")
        bars.to_csv(folder / f"{name}.csv", index=False)
    (folder / "train.py").write_text("import sys; print('accuracy:', float(sys.argv[2]) + 0.5)")
    service = Service(module_workspace, workers=0).ready()
    yield _Reader(module_workspace, service)
    assert service.stop() == 0


class _Reader:
    def __init__(self, workspace, service):
        self.workspace, self.service = workspace, service

    def follow(self, language, text):
        if language == "yaml":
            self._run(yaml_files.parse(text.encode(), Limits(), "The example"))
        elif language == "python":
            options = {"env": self.workspace.environment(), "cwd": self.workspace.folder}
            printed = subprocess.check_output([sys.executable, "-c", text], **options)
            assert float(printed.strip(b"{'x: }\n")) == pytest.approx(2, abs=0.5)
        else:
            for name, content in re.findall(r"cat > (\S+) <<END\n(.*?)END\n", text, re.DOTALL):
                (self.workspace.folder / name).write_text(content)
            for line in re.findall(r"^(?:hpo|curl) .*", text, re.MULTILINE):
                self._command(*shlex.split(line, comments=True))

    def _command(self, program, *words):
        if program == "curl":
            own = [word.replace("localhost:8000", self.service.url) for word in words]
            answer = subprocess.check_output(["curl", "-sf", *own], cwd=self.workspace.folder)
            self.service.client.pause(json.loads(answer)["name"])
        elif words[0] == "run" and words[1] != "--help":
            self._run(yaml_files.read_file(self.workspace.folder / words[1], Limits()))
        elif words[0] == "serve":  # One is running already, on loopback.
            assert self.service.http.get("/").status_code == 200
            self.workspace.hpo("serve", *(word for word in words[1:] if word != "&"), "--help")
        elif words[0] == "token":  # On a home of its own, which it locks.
            self.workspace.hpo(*words, "--home", "team")
        else:
            self.workspace.hpo(*words)

    def _run(self, written):
        local, name = self.workspace.local(), f"{written['name']}-{len(json.dumps(written))}"
        if "matrix" in written:
            sweep = local.submit_sweep_file(self.workspace.write(written | {"name": name}))
            assert len(local.cancel_sweep(sweep.name).studies) == 4
            return
        taken = written["name"] in [study.name for study in local.studies()]
        study, _ = self.workspace.run(
            written | _BRIEF | ({"name": name} if taken else {}), workers=1
        )
        assert study.state == "finished", study.error


def test_the_readmes_examples(reader):
    blocks = _BLOCK.findall((ROOT / "README.md").read_text())
    assert [language for language, _ in blocks] == ["sh", "sh", "sh", "python", "sh"]
    for block in blocks[1:]:  # The first installs the project.
        reader.follow(*block)
    assert reader.service.client.study("acrobot").state == "paused"
    assert len(pd.read_csv(reader.workspace.folder / "actions.csv")) > 100


def test_the_tutorial_from_end_to_end(on_postgres):
    """It differs only in its budgets, its database and its port."""
    script = "".join(text for _, text in _BLOCK.findall((ROOT / "docs/tutorial.md").read_text()))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    brief = "{trials: 1}\ntraining: {steps: 600, epochs: 2}\nfinalists: {count: 1, seeds: 1}"
    for given, used in {
        "postgresql://localhost/hpo": f"'{on_postgres.db}'",
        "hpo serve &": f"hpo serve --port {port} --workers 1 &",
        "localhost:8000": f"localhost:{port}",
        "{trials: 30}": "{trials: 3}",
        "{time: 5m}": brief,
        "--seeds 5": "--seeds 2",
    }.items():
        assert given in script
        script = script.replace(given, used)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables, folder = on_postgres.environment(PATH=path, HPO_DB=""), on_postgres.folder
    subprocess.run(["bash", "-ec", script + "wait"], cwd=folder, env=variables, check=True)
    assert pd.read_csv(folder / "curves.csv")["seed"].nunique() == 2
    assert len(on_postgres.local().sweep("nightly").studies) == 2


@pytest.mark.parametrize("page", _PAGES, ids=lambda page: page.stem)
def test_a_page_opens_with_a_task_and_an_example_that_runs(reader, page):
    text = page.read_text()
    opening = text[: _BLOCK.search(text).start()].split("\n\n")[1:]
    assert opening[0].rstrip().endswith(".") and len(" ".join(opening)) < 450
    if page.stem == "results" and not (reader.workspace.folder / "actions.csv").exists():
        reader.follow(*_BLOCK.findall((ROOT / "README.md").read_text())[-1])
    if page.stem not in _ELSEWHERE:
        reader.follow(*_BLOCK.search(text).groups())
