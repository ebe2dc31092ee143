"""Has each champion of a schedule give its orders on its cell's latest bars.

That needs torch, which no process of the service loads, so the task's own program does it.
"""

import json
import logging
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpo.schemas.errors import ConflictError, NotFoundError
from hpo.schemas.sweeps import CellOrders, ScheduleBody, SweepRun
from hpo.service import export
from hpo.service.changes import sweep_changes
from hpo.service.context import Context
from hpo.storage import sweeps
from hpo.storage.database import seconds_now
from hpo.sweeps.champions import champions
from hpo.sweeps.drafting import CellDraft, SweepDraft

_log = logging.getLogger(__name__)

_SECONDS_A_CELL = 300
_ACCOUNT_KEYS = ("task.long_only", "task.leverage", "task.volatility_target")
_INSTRUMENT_KEYS = ("task.data", "task.dataset", "task.symbol")


def with_orders(
    context: Context, body: ScheduleBody, draft: SweepDraft | str, now: float
) -> ScheduleBody:
    """Brings the orders up to date. In place of a `draft` comes the reason why there is none.

    A cell whose bars cannot be traded keeps its last orders, with their time and the `problem`.
    """
    with context.database.reading() as connection:
        name = str(body.written["name"])
        reigning = champions(connection, name, now)
        runs = {n: sweeps.run(connection, name, n) for n in {c.run for c in reigning.values()}}
    cells = {} if isinstance(draft, str) else {cell.key: cell for cell in draft.cells}
    absence = draft if isinstance(draft, str) else "Its file is missing, or has left the sweep."
    found = {key: {"problem": absence} for key in reigning}
    studies, outdated = {}, set()
    for key in reigning.keys() & cells.keys():
        if changed := _outdated(runs[reigning[key].run], cells[key], body):
            found[key] = {"problem": f"Its champion was found before {changed} changed."}
            outdated.add(key)
        else:
            studies[key] = reigning[key].study
    found |= _predict(context, studies, cells)
    orders = {}
    for key, fields in sorted(found.items()):
        last = body.orders.get(key) if "problem" in fields and key not in outdated else None
        kept = dict(last) if last else {"cell": key, "study": reigning[key].study}
        orders[key] = CellOrders(**kept | fields)
    with context.database.reading() as connection:
        news = _gist(orders) != _gist(body.orders)
        published = seconds_now(connection) if news else body.published
    return body.model_copy(update={"orders": orders, "published": published})


def _outdated(run: SweepRun, cell: CellDraft, body: ScheduleBody) -> str | None:
    """Names a change to the sweep since `run` that rules out trading its policy, if there is one.

    A basket's policy knows its own instruments among others.
    """
    summary = cell.draft.plan.task.summary
    keys = _ACCOUNT_KEYS + _INSTRUMENT_KEYS * bool(summary and not summary.instruments)
    changes = sweep_changes(run.body.written, body.written)
    return next((key for key in keys if f"study.{key}" in changes), None)


def _gist(orders: dict[str, CellOrders]) -> list[object]:
    """Leaves out the warnings, which count the days that a bar has aged."""
    return [
        (key, each.study, each.time, each.problem, [order.target for order in each.orders])
        for key, each in orders.items()
    ]


def _predict(
    context: Context, studies: dict[str, str], cells: dict[str, CellDraft]
) -> Iterator[tuple[str, dict[str, Any]]]:
    jobs = defaultdict[str, dict[str, list[str]]](dict)
    with tempfile.TemporaryDirectory() as scratch:
        for place, (key, study) in enumerate(studies.items()):
            draft, folder = cells[key].draft, Path(scratch, str(place))
            if error := cells[key].error:
                yield key, {"problem": error}
            elif module := draft.plan.problem and draft.plan.problem.orders_module:
                folder.mkdir()
                try:
                    with (archive := folder / "policy.zip").open("wb") as file:
                        export.write_policy(context, study, file)
                except (ConflictError, NotFoundError) as lost:
                    yield key, {"problem": str(lost)}
                    continue
                draft.writers["bars"](bars := draft.plan.task.inputs(folder, test=True)["bars"])
                jobs[module][key] = [str(archive), str(bars)]
        for module, own in jobs.items():
            failure = {"problem": "The champion could not be run. The service's log says why."}
            answers = [*_run(module, list(own.values())), *[failure] * len(own)]
            yield from zip(own, answers, strict=False)


def _run(module: str, pairs: list[list[str]]) -> list[dict[str, Any]]:
    """Returns the answers that the program gave, which are all of them unless it broke."""
    try:
        printed = subprocess.run(
            [sys.executable, "-P", "-m", module],
            input=json.dumps(pairs).encode(),
            capture_output=True,
            timeout=_SECONDS_A_CELL * len(pairs),
            check=True,
        ).stdout
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        _log.error("%s\n%s", error, (error.stderr or b"").decode(errors="replace"))
        printed = error.stdout or b""
    return [json.loads(line) for line in printed.split(b"\n")[:-1]]
