"""What the benchmarks share: the command, and intervals."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from hpo.service.context import Context
from hpo.service.planning import draft_study
from hpo.service.train_once import first_assignment
from trials.market.problem import MarketProblem
from trials.maths.aggregates import student_margin
from trials.rl.agents.registry import AGENTS
from trials.rl.work import Assignment

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
SHARED = Path(os.environ.get("HPO_SHARED", EXAMPLES.parents[1] / "shared"))
RELEASE = "5b33c7e"
RAINBOW = MarketProblem.space(AGENTS["rainbow"])


def check_out(commit: str, folder: Path) -> Path:
    """Puts the project's source, as it was at `commit`, into `folder`."""
    subprocess.run(["git", "clone", "--quiet", EXAMPLES.parent, folder], check=True)
    subprocess.run(["git", "checkout", "--quiet", commit], cwd=folder, check=True)
    return folder


def importing(source: Path) -> dict[str, str]:
    """The variable by which other processes find this source, though it is not installed."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(source), os.getenv("PYTHONPATH")]))}


def hpo_json(folder: Path, *arguments: object, source: Path = EXAMPLES.parent) -> Any:
    command = [
        sys.executable,
        "-m",
        "hpo",
        *map(str, arguments),
        "--json",
        "--home",
        folder / "home",
    ]
    environment = os.environ | importing(source)
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment)
    if not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def hpo(
    command: str, spec: dict[str, Any], folder: Path, *flags: object, **options: Path
) -> dict[str, Any]:
    """Runs `hpo COMMAND` on a study file, as a user would, and exits if the study fails."""
    path = folder / f"{spec['name']}.json"
    path.write_text(json.dumps(spec))
    found = hpo_json(folder, command, path, *flags, **options)
    if found.get("error"):
        sys.exit(f"The study {spec['name']} failed. {found['error']}")
    return found


def start_run(spec: dict[str, Any], folder: Path, workers: int) -> psutil.Popen:
    """Starts `hpo run` in silence, for its processes to be watched."""
    (path := folder / f"{spec['name']}.json").write_text(json.dumps(spec))
    flags = ["--workers", str(workers), "--home", folder / "home"]
    command = [sys.executable, "-m", "hpo", "run", path, *flags]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def planned(settings: dict[str, Any], folder: Path) -> Assignment:
    """The first trial of a study file, to train in this process; by default on `planted`."""
    spec = {"name": "benchmark", "task": {"kind": "market", "dataset": "planted"}, **settings}
    inputs = Path(tempfile.mkdtemp(dir=folder))
    return first_assignment(draft_study(spec, Context(folder), folder), inputs)


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and the half-width of its 95% interval."""
    return statistics.fmean(values), student_margin(values, level=0.95)


def plus_minus(values: Sequence[float], digits: int = 2) -> str:
    mean, margin = mean_interval(values)
    return f"{mean:.{digits}f} ± {margin:.{digits}f}"


class Saved:
    """Adds each result to a file as it comes, so that a long benchmark can resume."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self._done = dict(map(json.loads, lines))

    def once(self, key: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if key not in self._done:
            self._done[key] = measure()
            if self._path:
                with self._path.open("a") as file:
                    print(json.dumps([key, self._done[key]]), file=file)
        found = self._done[key]
        figures = (
            f"{k} {v:.2f}" if isinstance(v, float) else f"{k} {v}"
            for k, v in found.items()
            if not isinstance(v, dict)
        )
        print(f"{key}: {', '.join(figures)}", flush=True)
        return found


class Targets:
    """Prints whether each target holds, and exits with 1 if one did not."""

    def __init__(self) -> None:
        self._missed = False

    def check(self, holds: bool, claim: str) -> None:
        print(f"{'met' if holds else 'MISSED'}: {claim}", flush=True)
        self._missed |= not holds

    def exit(self) -> None:
        sys.exit(int(self._missed))


def run_sections(*sections: Callable[[Path, Targets], None]) -> None:
    """Runs those that the command line names, or else all, each in a folder of its own."""
    named, targets = {each.__name__: each for each in sections}, Targets()
    for name in sys.argv[1:] or named:
        with tempfile.TemporaryDirectory() as scratch:
            named[name](Path(scratch), targets)
    targets.exit()
