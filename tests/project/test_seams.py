"""Only a kind's or an agent's own folder may ask which one it is.

`make lint` keeps other layers from importing those folders. This keeps them from asking by name.
"""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter

import grimp
import pytest

from tests.support.product import ROOT, market_study, toy_study
from trials.common.task import KINDS
from trials.rl.agents.registry import AGENTS

NAMES = {*KINDS, *AGENTS}
RESULTS = {"MarketTestResult", "EpisodesResult"}
HOMES = (
    *("trials/market/", "trials/gym/", "trials/runners/"),
    *("hpo/reporting/market/", "hpo/reporting/gym.py", "hpo/selection/verdict.py"),
    "hpo/schemas/documents.py",  # The public documents have fields for each kind.
)


def _words(*nodes):
    listed = [each for node in nodes for each in getattr(node, "elts", [node])]
    return {each.value for each in listed if isinstance(each, ast.Constant)}


def _asks(node):
    match node:
        case ast.Compare():
            return _words(node.left, *node.comparators) & NAMES
        case ast.MatchValue():
            return _words(node.value) & NAMES
        case ast.Dict():
            return (
                len(_words(*node.keys) & set(KINDS)) > 1 or len(_words(*node.keys) & {*AGENTS}) > 1
            )
        case ast.Attribute():
            return node.attr == "sealed"
        case ast.Name():
            return node.id in RESULTS


def questions(path, text):
    if path.endswith(".py"):
        return sorted({node.lineno for node in ast.walk(ast.parse(text)) if _asks(node)})
    asking = re.compile(rf"""\.sealed\b|(==|!=| in)\s*[(\[]?["']({"|".join(NAMES)})["']""")
    return [number for number, line in enumerate(text.splitlines(), 1) if asking.search(line)]


def test_no_other_layer_asks_which_kind_or_agent_it_has():
    sources = (p for top in ("hpo", "trials") for p in (ROOT / top).rglob("*"))
    found = [
        f"{name}:{line}"
        for path in sources
        if path.suffix in (".py", ".html")
        and not (name := str(path.relative_to(ROOT))).startswith(HOMES)
        and path.name != "record.py"  # An agent's presets are named for kinds.
        for line in questions(name, path.read_text())
    ]
    assert found == []


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", "plan.kind.name == 'market'"),
        ("a.py", "columns.kind != 'external'"),
        ("a.py", "agent in ('ppo', 'impala')"),
        ("a.py", "match kind:\n case 'gym': pass"),
        ("a.py", "{'market': 1, 'gym': 2}[kind]"),
        ("a.py", "isinstance(result.test, EpisodesResult)"),
        ("a.html", "{% if study.settings.task.kind != 'external' %}"),
        ("a.html", "{% if result.sealed %}"),
    ],
)
def test_each_way_of_asking_is_noticed(path, text):
    assert questions(path, text)


def test_planning_a_study_of_each_kind_loads_no_torch(workspace):
    studies = [
        market_study(),
        {"name": "gym", "task": {"kind": "gym", "env": "CartPole-v1"}, "agent": "ppo"},
        toy_study(),
        toy_study("outside", {"kind": "external"}),
    ]
    assert {study["task"]["kind"] for study in studies} == set(KINDS) - {"function"}
    code = f"""
import sys, pathlib, hpo.server.app
from hpo.controller.work import needs_of
from hpo.service.context import Context
from hpo.sweeps.schedules import Local

local = Local(Context(pathlib.Path("home")))
for path in {[str(workspace.write(study)) for study in studies]}:
    name = local.submit_file(pathlib.Path(path)).name
    assert needs_of(local.stored(name).plan) and local.report(name)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=workspace.folder, check=True)


def test_no_modules_import_each_other_even_lazily_or_for_their_types():
    graph = grimp.build_graph("hpo", "trials", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 300
