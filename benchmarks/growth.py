"""Does what a study writes grow in proportion to its epochs, and not with their square?

It counts the bytes of all statements that reach the database, with the values in them.
"""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, event

from benchmarks.common import Targets, run_sections
from hpo.schemas.ask_tell import EpochReport, FinalReport
from hpo.service import external
from tests.support.product import Workspace, toy_study

EPOCHS, TRIALS = (100, 1_000), 2
# The pause gives each report a transaction to itself, as real training does.
SCRIPT = """
import json, sys, time
for epoch in range(1, int(sys.argv[1]) + 1):
    time.sleep(0.01)
    print(json.dumps({"epoch": epoch, "score": epoch / 7, "loss": 1 / epoch, "kl": 0.3 / epoch}))
"""


def _spec(task: dict[str, Any], epochs: int) -> dict[str, Any]:
    keys = {"training": {"epochs": epochs}, "search": {"pruner": "none"}}
    return toy_study(task=task, trials=TRIALS, **keys)


def _by_script(workspace: Workspace, epochs: int) -> None:
    command = [sys.executable, "-S", "-c", SCRIPT, "{epochs}"]
    workspace.run(_spec({"kind": "command", "command": command}, epochs), workers=1)


def _from_outside(workspace: Workspace, epochs: int) -> None:
    local = workspace.local()
    local.submit_file(workspace.write(_spec({"kind": "external"}, epochs)))
    for number in range(TRIALS):
        external.ask(local.context, "toy")
        for epoch in range(1, epochs + 1):
            sent = EpochReport(attempt=1, epoch=epoch, score=epoch / 7, loss=1 / epoch)
            external.report(local.context, "toy", number, sent)
        external.tell(local.context, "toy", number, FinalReport(attempt=1))


def written(folder: Path, targets: Targets) -> None:
    sizes: list[int] = []

    @event.listens_for(Engine, "before_cursor_execute")
    def count(_: Any, __: Any, statement: str, values: Any, *rest: Any) -> None:
        if not statement.lstrip().startswith("SELECT"):
            sizes.append(len(statement) + len(str(values)))

    for name, train in (("a script", _by_script), ("an outside worker", _from_outside)):
        totals = []
        for epochs in EPOCHS:
            (own := folder / f"{name} {epochs}").mkdir()
            with closing(Workspace(own)) as workspace:
                workspace.local().studies()  # It makes the tables.
                sizes.clear()
                train(workspace, epochs)
                totals.append(sum(sizes))
        few, many = totals
        claim = f"{few / 1e6:.2f} MB and {many / 1e6:.2f} MB, or {many / few:.1f} times"
        targets.check(many <= 15 * few, f"{name}, for {EPOCHS[0]} and {EPOCHS[1]} epochs: {claim}")


if __name__ == "__main__":
    run_sections(written)
