"""How busy one service on Postgres keeps 100 outside workers, whose trials take 8 seconds.

The workers are threads of this process, with simulated trainers. They use the real routes.
"""

import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

from benchmarks.common import Targets, run_sections
from benchmarks.controller import EPOCHS, TRIAL_SECONDS, SimulatedBackend, instant_score
from hpo.client import Client
from hpo.client.trainers import OwnTrainer
from hpo.client.worker import StudyLine, Worker
from hpo.service import tokens
from tests.support.postgres import Postgres
from tests.support.product import Service, Workspace
from trials.runners.external import Outside, Trainer

WORKERS, WARM_SECONDS, BUSY_SECONDS = int(os.environ.get("WORKERS", 100)), 20, 30
NAME = "simulated"
Spans = list[list[float]]
Work = Callable[[str, str, threading.Event, int], Spans]


class _Simulated(OwnTrainer):
    runner = Outside()

    def described(self) -> Trainer:
        return Trainer(form="command", identity={}, sets_own_epochs=False)


def _as_hpo_worker(url: str, token: str, stopping: threading.Event, seed: int) -> Spans:
    backend = SimulatedBackend(1, TRIAL_SECONDS / EPOCHS, seed)
    with StudyLine(url, token, NAME) as line, tempfile.TemporaryDirectory() as folder:
        worker = Worker(line, line.brief(print), _Simulated(), backend, lambda _: None)
        worker.work(Path(folder), stopping.is_set)
    return list(backend.spans.values())


def _by_ask_and_tell(url: str, token: str, stopping: threading.Event, seed: int) -> Spans:
    """It waits for the answer to each report, as the example does, and that is idle time."""
    noise, spans = Random(seed), Spans()
    with Client(url, token) as client:
        while not stopping.is_set() and (trial := client.ask(NAME)):
            seconds = TRIAL_SECONDS / EPOCHS * noise.uniform(0.8, 1.2)
            for epoch in range(1, EPOCHS + 1):
                spans.append([now := time.perf_counter(), now + seconds])
                time.sleep(seconds)
                score = instant_score(trial.params, epoch, noise)
                if client.report_epoch(NAME, trial, epoch, score):
                    break
            else:
                client.tell(NAME, trial)
    return spans


def _busy_share(folder: Path, url: str, work: Work, pruner: str) -> float:
    with closing(Workspace(Path(tempfile.mkdtemp(dir=folder)), url)) as workspace:
        token = tokens.create(workspace.context(), "lab", "write").token
        service, stopping = Service(workspace, workers=0).ready(), threading.Event()
        keys = {"budget": {"trials": 10_000}, "search": {"pruner": pruner}}
        with Client(service.url, token) as client:
            client.submit({"name": NAME, "task": {"kind": "external"}, **keys})
        with ThreadPoolExecutor(WORKERS) as pool:
            running = [pool.submit(work, service.url, token, stopping, n) for n in range(WORKERS)]
            end = (start := time.perf_counter() + WARM_SECONDS) + BUSY_SECONDS
            time.sleep(end - time.perf_counter())
            stopping.set()
        spans = [span for each in running for span in each.result()]
    return sum(max(0, min(b, end) - max(a, start)) for a, b in spans) / WORKERS / BUSY_SECONDS


def _measure(folder: Path, targets: Targets, work: Work, who: str) -> None:
    """A pruned trial is shorter than 8 seconds, so the target is for whole ones."""
    with closing(Postgres()) as server:
        for pruner in ("none", "auto"):
            busy = _busy_share(folder, server.new_database(), work, pruner)
            said = f"with the pruner {pruner}, {WORKERS} {who} are {busy:.0%} busy"
            targets.check(busy >= 0.9, said) if pruner == "none" else print(said)


def hpo_worker(folder: Path, targets: Targets) -> None:
    _measure(folder, targets, _as_hpo_worker, "of `hpo worker`")


def ask_and_tell(folder: Path, targets: Targets) -> None:
    _measure(folder, targets, _by_ask_and_tell, "programs that ask and tell")


if __name__ == "__main__":
    run_sections(hpo_worker, ask_and_tell)
