"""What a trial costs its controller. Name sections on the command line to run only those."""

import heapq
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As `hpo` does.

import optuna

from benchmarks.common import EXAMPLES, RAINBOW, Targets, check_out, importing, run_sections
from hpo.backends.protocol import Ended, Event, Job, Needs, Reported, Started, WorkerState
from hpo.controller.controller import Controller
from hpo.service.context import Context
from hpo.sweeps.schedules import Local
from tests.support.postgres import Postgres
from trials.common.contract import Epoch, Params, Report, Training
from trials.common.optuna_types import distribution

TRIALS, STOCK_TRIALS, EPOCHS = int(os.environ.get("TRIALS", 2_000)), 100, Training().epochs
WORKERS = int(os.environ.get("WORKERS", 200))
TRIAL_SECONDS, WARM_SECONDS, BUSY_SECONDS = 8, 30, 30
FUNCTION_TRIALS = 500


def instant_score(params: Params, epoch: int, noise: Random) -> float:
    bowl = ("learning_rate", "gamma", "tau")
    distance = sum((RAINBOW.by_name[name].share_of(params[name]) - 0.3) ** 2 for name in bowl)
    return noise.gauss(-distance - 1 / epoch, 0.05)


class SimulatedBackend:
    """Workers that report on time, and resume. With no time an epoch, a poll gives one event."""

    def __init__(self, workers: int, epoch_seconds: float, seed: int = 0) -> None:
        self._workers, self._epoch_seconds = workers, epoch_seconds
        self.new_trials: list[float] = []
        self.spans: dict[int, list[float]] = {}
        """It gives the times between which each job trained."""
        self.handling: dict[str, list[float]] = defaultdict(list)
        self._due: list[tuple[float, int, Event]] = []
        self._busy: set[int] = set()
        self._noise, self._order, self._last = Random(seed), itertools.count(), ("", 0.0)

    def capacity(self, needs: Needs) -> int:
        return self._workers

    def has_room(self, needs: Needs, without: int | None = None) -> bool:
        return len(self._busy - {without}) < self._workers

    def start(self, job: Job) -> None:
        now, work = time.perf_counter(), job.work
        self.new_trials += [now] * (work.attempt == 1)
        seconds = self._epoch_seconds * self._noise.uniform(0.8, 1.2)
        self._busy.add(job.id)
        self._queue(now, Started(job=job.id))
        for done, number in enumerate(range(work.last_epoch + 1, EPOCHS + 1), 1):
            epoch = Epoch(epoch=number, score=instant_score(work.params, number, self._noise))
            report = Report(epoch=epoch, seconds=seconds)
            self._queue(now + done * seconds, Reported(job=job.id, report=report))
        self.spans[job.id] = [now, now + (EPOCHS - work.last_epoch) * seconds]
        self._queue(self.spans[job.id][1], Ended(job=job.id, status="finished"))
        if seconds:
            (work.folder / "state").touch()

    def _queue(self, when: float, event: Event) -> None:
        heapq.heappush(self._due, (when, next(self._order), event))

    def stop(self, job: int) -> None:
        if job in self._busy:
            self.spans[job][1] = min(self.spans[job][1], now := time.perf_counter())
            self._due = [each for each in self._due if each[2].job != job]
            heapq.heapify(self._due)
            self._queue(now, Ended(job=job, status="stopped"))

    def poll(self, timeout: float) -> list[Event]:
        self.handling[self._last[0]].append((now := time.perf_counter()) - self._last[1])
        time.sleep(max(0, min(timeout, self._due[0][0] - now) if self._due else timeout))
        events: list[Event] = []
        while self._due and self._due[0][0] <= time.perf_counter():
            events.append(heapq.heappop(self._due)[2])
            if not self._epoch_seconds:
                break
        self._busy -= {each.job for each in events if isinstance(each, Ended)}
        self._last = (events[0].kind if events else "", time.perf_counter())
        return events

    def workers(self) -> list[WorkerState]:
        return [WorkerState("simulated", None, job) for job in self._busy]

    def close(self) -> None:
        pass


@contextmanager
def driving(folder: Path, url: str, backend: SimulatedBackend, **keys: Any) -> Iterator[Controller]:
    """A study of the 39 dimensions."""
    task = {"kind": "command", "command": ["python"]}
    spec = {"name": "simulated", "task": task, "finalists": {"count": 0}, **keys}
    (file := folder / "study.json").write_text(json.dumps(spec))
    with closing(Context(folder / url[-8:].replace("/", ""), url)) as context:
        Local(context).submit_file(file)
        with closing(Controller(context.database, context.home, backend, context.limits)) as made:
            yield made


def stock_seconds(url: str) -> float:
    """A trial, over its first hundred: later ones cost it more, and all 2,000 would take hours."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage, noise = url.replace("postgresql://", "postgresql+psycopg2://"), Random(0)
    study = optuna.create_study(
        storage=storage, direction="maximize", pruner=optuna.pruners.MedianPruner()
    )

    def objective(trial: optuna.Trial) -> float:
        params: Params = {}
        for each in RAINBOW.dimensions:
            params[each.name] = (
                trial.suggest_categorical(each.name, each.choices)
                if each.choices
                else trial._suggest(each.name, distribution(each))
            )
        for epoch in range(1, EPOCHS + 1):
            trial.report(score := instant_score(params, epoch, noise), epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return score

    started = time.perf_counter()
    study.optimize(objective, n_trials=STOCK_TRIALS)
    return (time.perf_counter() - started) / STOCK_TRIALS


def instant_trials(folder: Path, targets: Targets) -> None:
    backend = SimulatedBackend(1, 0)
    with closing(Postgres()) as server:
        with driving(
            folder, server.new_database(), backend, budget={"trials": TRIALS + 1}
        ) as controller:
            before = time.thread_time()
            while len(backend.new_trials) <= TRIALS:
                controller.step()
            own = (time.thread_time() - before) / TRIALS
        stock = stock_seconds(server.new_database())
    starts = backend.new_trials
    ours, second, last = (
        (starts[b] - starts[a]) / (b - a)
        for a, b in ((0, TRIALS), (100, 200), (TRIALS - 100, TRIALS))
    )
    report = statistics.fmean(backend.handling["reported"])
    each = len(backend.handling["reported"]) / TRIALS
    print(
        f"A trial has {each:.1f} reports of {report * 1e3:.1f} ms. "
        f"With them it takes {own * 1e3:.0f} ms of the controller's own thread."
    )
    rest = ours - each * report
    targets.check(rest <= 0.025, f"the rest of a trial takes {rest * 1e3:.0f} ms, against 25")
    targets.check(
        ours < stock,
        f"a trial costs {ours * 1e3:.0f} ms, {ours / stock:.2f}x "
        f"stock Optuna's {stock * 1e3:.0f} ms",
    )
    targets.check(
        last <= 3 * second, f"the last hundred cost {last / second:.1f}x the second hundred"
    )


def many_workers(folder: Path, targets: Targets) -> None:
    """A pruned trial frees its worker sooner, so the second run has more trials a second."""
    with closing(Postgres()) as server:
        for pruner in ("none", "auto"):
            backend = SimulatedBackend(WORKERS, TRIAL_SECONDS / EPOCHS)
            keys = {"budget": {"trials": 10_000}, "search": {"pruner": pruner}}
            with driving(folder, server.new_database(), backend, **keys) as controller:
                end = (start := time.perf_counter() + WARM_SECONDS) + BUSY_SECONDS
                while time.perf_counter() < end:
                    controller.step()
            trained = sum(max(0, min(b, end) - max(a, start)) for a, b in backend.spans.values())
            busy = trained / WORKERS / BUSY_SECONDS
            rate = sum(a > start for a, _ in backend.spans.values()) / BUSY_SECONDS
            said = f"with the pruner {pruner}, {WORKERS} workers are {busy:.0%} busy, "
            said += f"and start {rate:.0f} jobs a second"
            targets.check(busy >= 0.9, said) if pruner == "none" else print(said)


_RELEASE, _TURNS = "aca8b3b", 3
# Each side runs its own `many_workers`, with workers enough for about 150 starts a second.
_SATURATED = "import benchmarks.controller as c; c.WORKERS = 400; c.run_sections(c.many_workers)"


def _starts_a_second(source: Path) -> float:
    command, variables = [sys.executable, "-c", _SATURATED], os.environ | importing(source)
    said = subprocess.run(command, cwd=source, env=variables, capture_output=True, text=True).stdout
    return float(re.findall(r"start (\d+) jobs", said)[-1])


def starts(folder: Path, targets: Targets) -> None:
    """Both sides run at once, since a virtual machine's speed changes from minute to minute."""
    sources = EXAMPLES.parent, check_out(_RELEASE, folder / "source")
    with ThreadPoolExecutor(len(sources)) as pool:
        rates = [[*pool.map(_starts_a_second, sources)] for _ in range(_TURNS)]
    print(f"jobs started a second under the default pruner, here and at {_RELEASE}: {rates}")
    ratio = statistics.median(ours / theirs for ours, theirs in rates)
    targets.check(ratio >= 2, f"the controller starts {ratio:.2f} times as many")


_OBJECTIVE = """
def objective(trial):
    x, rate = trial.suggest_float("x", -5, 5), trial.suggest_float("rate", 1e-5, 1, log=True)
    return (x - 2) ** 2 + rate + (trial.suggest_categorical("kind", ["a", "b", "c"]) != "b")
"""
_SCRIPTS = {
    "ours": "import hpo\n"
    "hpo.tune(objective, direction='minimize', n_trials={0}, workers=1, progress=False)",
    "stock": "import optuna\noptuna.logging.set_verbosity(40)\n"
    "optuna.create_study(storage='sqlite:///stock.db').optimize(objective, n_trials={0})",
}


def instant_function(folder: Path, targets: Targets) -> None:
    """Each side is a whole script with a new SQLite file, start-up included."""
    seconds: dict[str, list[float]] = defaultdict(list)
    for turn, (name, script) in itertools.product(range(3), _SCRIPTS.items()):
        (own := folder / f"{name}-{turn}").mkdir()
        (own / "script.py").write_text(_OBJECTIVE + script.format(FUNCTION_TRIALS))
        started = time.perf_counter()
        subprocess.run([sys.executable, "script.py"], cwd=own, check=True)
        seconds[name].append(time.perf_counter() - started)
    ours, stock = (statistics.median(seconds[name]) for name in _SCRIPTS)
    targets.check(
        ours <= stock,
        f"{FUNCTION_TRIALS} trials take {ours:.1f} s, and {stock:.1f} s in stock Optuna",
    )


if __name__ == "__main__":
    run_sections(instant_trials, many_workers, starts, instant_function)
