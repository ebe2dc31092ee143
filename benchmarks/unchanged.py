"""Do seeded one-worker studies give the same scores here as at another commit?

Run it after a change that should alter no result: `python -m benchmarks.unchanged COMMIT`.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import EXAMPLES, Targets, check_out

_SMALL = {
    "budget": {"trials": 16},
    "training": {"steps": 2_400, "epochs": 4, "steps_per_update": 16, "width": 16},
    "finalists": {"count": 2, "seeds": 2},
}
_TASKS = {
    "market": {"kind": "market", "dataset": "nasdaq"},
    "gym": {"kind": "gym", "env": "CartPole-v1", "eval_episodes": 3},
}
_GOALS = {"kind": "gym", "env": "bit_flip:BitFlip-v0", "cwd": str(EXAMPLES), "eval_episodes": 3}
_FAULTY = {"kind": "command", "command": [sys.executable, str(EXAMPLES / "c51_fault/train.py")]}
STUDIES: dict[str, dict[str, Any]] = {
    **{
        f"{kind}-{agent}": {**_SMALL, "task": task, "agent": agent}
        for kind, task in _TASKS.items()
        for agent in ("rainbow", "ppo", "impala")
    },
    "goals": {**_SMALL, "task": _GOALS, "budget": {"trials": 4}},
    "command": {"task": _FAULTY, "budget": {"trials": 100}},
}
_OUTSIDE_WORKER = """
import json, pathlib
from hpo.service import external
from hpo.service.context import Context
from hpo.sweeps.schedules import Local

local, spec = Local(Context(pathlib.Path(".hpo"))), pathlib.Path("external.json")
spec.write_text(json.dumps({"name": "external", "task": {"kind": "external"}}))
while local.submit_file(spec).state == "running":
    trial = external.ask(local.context, "external")
    for epoch in range(1, trial.planned_epochs + 1):
        score = trial.params["gamma"] * trial.params["batch_size"] - 1 / epoch
        sent = external.EpochReport(attempt=1, epoch=epoch, score=score)
        if external.report(local.context, "external", trial.number, sent):
            break
    external.tell(local.context, "external", trial.number, external.FinalReport(attempt=1))
"""


def _outcome(name: str, source: Path, folder: Path) -> Any:
    def python(*arguments: str) -> bytes:
        environment = os.environ | {"PYTHONPATH": str(source)}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
        return done.stdout if done.returncode == 0 else sys.exit(done.stderr.decode())

    folder.mkdir()
    if name in STUDIES:
        (folder / "study.json").write_text(json.dumps({"name": name, **STUDIES[name]}))
        python("-m", "hpo", "run", "study.json", "--workers", "1")
    else:
        python("-c", _OUTSIDE_WORKER)
    study, trials = (json.loads(python("-m", "hpo", v, name, "--json")) for v in ("show", "trials"))
    blamed = [(each["param"], each["value"], each["failed"]) for each in study["failures"]]
    return study["result"], blamed, [trial | {"seconds": 0} for trial in trials]


def _differences(then: Any, now: Any, path: str = "") -> Iterator[str]:
    """Allows new fields, and the rounding that a sum in another order brings."""
    if isinstance(then, dict) and isinstance(now, dict) and then.keys() <= now.keys():
        for key in then:
            yield from _differences(then[key], now[key], f"{path}.{key}")
    elif isinstance(then, list | tuple) and isinstance(now, list | tuple) and len(then) == len(now):
        for at, pair in enumerate(zip(then, now, strict=True)):
            yield from _differences(*pair, f"{path}.{at}")
    elif isinstance(then, float) and isinstance(now, float) and math.isclose(then, now):
        return
    elif then != now:
        yield f"{path} was {then} and is {now}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    commit, targets, root = parser.parse_args().commit, Targets(), EXAMPLES.parent
    with tempfile.TemporaryDirectory() as scratch:
        earlier = check_out(commit, Path(scratch, "earlier"))
        for name in (*STUDIES, "external"):
            then, now = (
                _outcome(name, source, Path(scratch, f"{name}-{label}"))
                for label, source in (("then", earlier), ("now", root))
            )
            same = f"the same {len(now[2])} trials and the same result"
            differences = list(_differences(then, now))
            targets.check(not differences, f"{name}: {'; '.join(differences[:5]) or same}")
    targets.exit()


if __name__ == "__main__":
    main()
