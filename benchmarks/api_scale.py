"""Do the API and the pages stay as quick with 10,000 trials and 500 studies as with 100 and 2?"""

import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.common import Targets
from hpo.backends import machine
from hpo.controller.search import Search
from hpo.schemas.run import Scoring, Stop
from hpo.service import lifecycle
from hpo.service.planning import draft_study
from hpo.storage.change import changing
from tests.support.postgres import Postgres
from tests.support.product import Service, Workspace, wait_for
from trials.common.contract import Epoch

REQUESTS = 60
SWEPT = 4
CHANGING = "#changing"


def fill(workspace: Workspace, *, study_count: int, trial_count: int) -> None:
    """Through the product's own search and store, with trials of all 39 dimensions."""
    context = workspace.context()
    local, study = workspace.local(), {"task": {"kind": "external"}}
    swept = {"study": study, "matrix": {"search.seed": list(range(SWEPT))}}
    for number in range(max(1, study_count // 20)):
        nightly = {"name": f"sweep-{number}", **swept, "schedule": {"cron": "0 2 1 1 *"}}
        local.add_schedule(nightly, None, may_change=False)
        local.trigger_schedule(f"sweep-{number}")
    for number in range(study_count):
        spec = {
            "name": f"study-{number}",
            "task": {"kind": "external"},
            "budget": {"trials": 100_000},
            "search": {"sampler": "random"},
        }
        lifecycle.submit(context, draft_study(spec, context, None), may_extend=False)
    with changing(context.database, "study-0") as change:
        search = Search(
            change.study, context.home.study(change.study.uid), lambda: change, change.flushed()
        )
        for number in range(trial_count):
            change.add_run(trial := search.ask())
            for epoch in range(1, 9):
                trial.record(Epoch(epoch=epoch, score=number % 97 / epoch, loss=1.0), Scoring())
            search.apply(trial, Stop())


def milliseconds(service: Service, path: str) -> float:
    if path.endswith(CHANGING):  # A new event, so that the page's charts are drawn afresh.
        for action in ("pause", "resume"):
            service.http.post(f"/v1/studies/study-0/{action}").raise_for_status()
    started = time.perf_counter()
    service.http.get(path).raise_for_status()
    return 1e3 * (time.perf_counter() - started)


def most_connections(postgres: Postgres, workspace: Workspace, service: Service, path: str) -> int:
    name = workspace.db.rpartition("/")[2]
    counts = []
    for _ in range(REQUESTS):
        milliseconds(service, path)
        counts += postgres.execute(
            f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{name}'"
        )
    return max(counts)[0]


def while_training(service: Service, path: str) -> list[float]:
    service.client.submit({"name": "busy", "task": {"kind": "market", "dataset": "planted"}})
    wait_for(
        lambda: sum(bool(t.epochs) for t in service.client.trials("busy").items) >= machine.cores(),
        300,
    )
    return [milliseconds(service, path) for _ in range(5 * REQUESTS)]


def main() -> None:
    targets = Targets()
    with ExitStack() as stack:
        postgres = stack.enter_context(closing(Postgres()))
        sides = []
        for study_count, trial_count in ((2, 100), (500, 10_000)):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with closing(Workspace(folder, postgres.new_database())) as filling:
                fill(filling, study_count=study_count, trial_count=trial_count)
            workspace = stack.enter_context(closing(Workspace(folder, filling.db)))
            sides.append((workspace, Service(workspace, workers=machine.cores()).ready()))
        (_, small), (_, large) = sides
        wait_for(lambda: small.client.workers().items and large.client.workers().items)
        trials = "/v1/studies/study-0/trials"
        pairs = {
            "the first 100 trials": (trials, trials),
            "the last 100 trials": (trials, f"{trials}?cursor=9900"),
            "a page of 2 studies": ("/v1/studies?limit=2",) * 2,
            "the default page of studies": ("/v1/studies",) * 2,
            "a study's document": ("/v1/studies/study-0",) * 2,
        }
        own = "/studies/study-0"
        pages = (
            *("/", "/?q=study-1", own, own + CHANGING, f"{own}?sort=score", f"{own}?show=failed"),
            *(f"{own}/trials/50", "/compare?study=study-0&study=study-1", "/launch"),
            *("/sweeps", "/sweeps/sweep-0", "/schedules/sweep-0", "/workers", "/activity"),
            *("/datasets", "/datasets/nasdaq"),
        )
        pairs |= {f"the page {path}": (path, path) for path in pages}
        for name, (few, many) in pairs.items():
            times = [(milliseconds(small, few), milliseconds(large, many)) for _ in range(REQUESTS)]
            before, after = (statistics.median(each) for each in zip(*times, strict=True))
            targets.check(
                after <= 3 * before,
                f"{name}: {before:.1f} ms, then {after:.1f} ms ({after / before:.1f}x)",
            )
        few, many = (most_connections(postgres, *side, "/v1/studies") for side in sides)
        # The pool opens a connection whenever two of the controller's chores happen to coincide.
        targets.check(many <= few + 2, f"connections: {few}, then {many}")
        busy = while_training(large, "/v1/studies/study-0")
        answers = f"median {statistics.median(busy):.1f} ms, slowest {max(busy):.0f} ms"
        targets.check(max(busy) < 1_000, f"while every core trains: {answers}")
    targets.exit()


if __name__ == "__main__":
    main()
