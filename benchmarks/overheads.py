"""What a study costs beyond its training. Name sections on the command line to run only those."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

import optuna
import psutil

from benchmarks.common import RAINBOW, Targets, hpo, hpo_json, planned
from hpo.backends.local import LocalBackend
from hpo.backends.protocol import Ended, Event, Job, Needs, Reported, Started, WorkerState
from hpo.controller.controller import Controller
from hpo.search.coordinates import share_of
from hpo.service.context import Context
from hpo.service.local import Local
from hpo.specs.distributions import distribution
from tests.support.postgres import Postgres
from trials.contract import Epoch, Params, Report, Training

TRIALS, STOCK_TRIALS, EPOCHS = 2_000, 100, Training().epochs
_COSTLY = (
    "batch_size dueling_hidden_dim n_steps use_ensemble curiosity_weight value_head use_dueling"
)
_COSTLY += " use_per use_noisy_nets hindsight_ratio gae_lambda encoder norm_type spectral_norm"
# With these fixed at their defaults, every epoch is the same amount of work.
SAME_COST = {
    name: RAINBOW.by_name[name].default for name in [*_COSTLY.split(), "entropy_coefficient"]
}


def two_workers(folder: Path, targets: Targets) -> None:
    spec = {"task": {"kind": "market", "dataset": "planted"}, "space": SAME_COST}
    shares = []
    for turn in range(3):
        name, started = f"study-{turn}", time.perf_counter()
        hpo(
            "run",
            {**spec, "name": name, "budget": {"time": 45}, "finalists": {"count": 0}},
            folder,
            "--workers",
            2,
        )
        seconds = time.perf_counter() - started
        epochs = sum(len(trial["epochs"]) for trial in hpo_json(folder, "trials", name))
        usual, each = planned(spec, folder).training, epochs // 2
        training = {"steps": usual.steps // usual.epochs * each, "epochs": each}
        alone = [{**spec, "name": f"alone-{n}", "training": training} for n in range(2)]
        started = time.perf_counter()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda file: hpo("train", file, folder), alone))
        shares.append(epochs / seconds / (2 * each / (time.perf_counter() - started)))
    targets.check(
        statistics.median(shares) >= 0.9,
        f"two workers train {statistics.median(shares):.0%} as much as two `hpo train` processes "
        f"({min(shares):.0%} to {max(shares):.0%})",
    )


def instant_score(params: Params, epoch: int, noise: Random) -> float:
    bowl = ("learning_rate", "gamma", "tau")
    distance = sum((share_of(RAINBOW.by_name[name], params[name]) - 0.3) ** 2 for name in bowl)
    return noise.gauss(-distance - 1 / epoch, 0.05)


class InstantBackend:
    """One worker whose epochs take no time. It times the controller over each event."""

    def __init__(self) -> None:
        self.starts: list[float] = []
        self.handling: dict[str, list[float]] = defaultdict(list)
        self._events: deque[Event] = deque()
        self._noise, self._last = Random(0), ("", 0.0)

    def capacity(self, needs: Needs) -> int:
        return 1

    def has_room(self, needs: Needs) -> bool:
        return not self._events

    def start(self, job: Job) -> None:
        self.starts.append(time.perf_counter())
        epochs = (
            Epoch(epoch=n, score=instant_score(job.work.params, n, self._noise))
            for n in range(1, EPOCHS + 1)
        )
        reports = (Reported(job=job.id, report=Report(epoch=each)) for each in epochs)
        self._events.extend([Started(job=job.id), *reports, Ended(job=job.id, status="finished")])

    def stop(self, job: int) -> None:
        self._events = deque([Ended(job=job, status="stopped")])

    def poll(self, timeout: float) -> list[Event]:
        self.handling[self._last[0]].append(time.perf_counter() - self._last[1])
        events = [self._events.popleft()] if self._events else []
        self._last = (events[0].kind if events else "", time.perf_counter())
        return events

    def workers(self) -> list[WorkerState]:
        return []

    def close(self) -> None:
        pass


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
            params[each.name] = trial._suggest(each.name, distribution(each))
        for epoch in range(1, EPOCHS + 1):
            trial.report(score := instant_score(params, epoch, noise), epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return score

    started = time.perf_counter()
    study.optimize(objective, n_trials=STOCK_TRIALS)
    return (time.perf_counter() - started) / STOCK_TRIALS


def instant_trials(folder: Path, targets: Targets) -> None:
    with (
        closing(Postgres()) as server,
        closing(Context(folder / "instant", server.new_database())) as context,
    ):
        (file := folder / "instant.yaml").write_text(
            "{name: instant, task: {kind: command, command: [python]}, finalists: {count: 0}, "
            f"budget: {{trials: {TRIALS + 1}}}}}"
        )
        Local(context).submit_file(file)
        backend = InstantBackend()
        controller = Controller(context.database, context.home, backend, context.limits)
        while len(backend.starts) <= TRIALS:
            controller.step()
        controller.close()
        stock = stock_seconds(server.new_database())
    starts = backend.starts
    ours, second, last = (
        (starts[b] - starts[a]) / (b - a)
        for a, b in ((0, TRIALS), (100, 200), (TRIALS - 100, TRIALS))
    )
    report = statistics.fmean(backend.handling["reported"])
    each = len(backend.handling["reported"]) / TRIALS
    print(
        f"A report takes the controller {report * 1e3:.1f} ms, "
        f"and the rest of a trial {(ours - each * report) * 1e3:.0f} ms."
    )
    targets.check(
        ours < stock,
        f"a trial costs {ours * 1e3:.0f} ms, "
        f"{ours / stock:.2f}x stock Optuna's {stock * 1e3:.0f} ms",
    )
    targets.check(
        last <= 3 * second, f"the last hundred cost {last / second:.1f}x the second hundred"
    )


def worker_memory(folder: Path, targets: Targets) -> None:
    """Random configurations, and after 20 and 200 of them the defaults, to be measured alike."""
    work, rng, sizes = planned({"training": {"steps": 96, "epochs": 1}}, folder), Random(0), []
    short = work.task.model_copy(update={"test_start": work.task.validation_start + 20})
    with closing(LocalBackend(1)) as backend:
        for number in range(1, 201):
            drawn = {each.name: each.value_at(rng.random()) for each in RAINBOW.dimensions}
            modest = {"dueling_hidden_dim": 128, "ensemble_size": 3, "num_atoms": 51}
            params = RAINBOW.configure({} if number in (20, 200) else drawn | modest)
            changed = work.model_copy(update={"params": params, "folder": folder, "task": short})
            backend.start(Job(id=number, work=changed, log=folder / "log"))
            while not (ended := [each for each in backend.poll(1) if isinstance(each, Ended)]):
                pass
            assert ended[0].status == "finished", ended
            sizes.append(psutil.Process(backend.workers()[0].pid).memory_info().rss / 1e6)
    targets.check(
        sizes[199] <= 1.1 * sizes[19],
        f"a worker holds {sizes[19]:.0f} MB after 20 trials and {sizes[199]:.0f} MB after 200",
    )


def start_up(folder: Path, targets: Targets) -> None:
    def seconds(*command: object) -> float:
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started

    program = Path(sys.executable).with_name("hpo")
    ratios = [
        seconds(program, "--help") / seconds(sys.executable, "-c", "import optuna")
        for _ in range(15)
    ]
    targets.check(
        statistics.median(ratios) < 1,
        f"`hpo --help` takes {statistics.median(ratios):.2f}x as long as importing Optuna "
        f"({min(ratios):.2f} to {max(ratios):.2f})",
    )


def main() -> None:
    sections = {
        each.__name__: each for each in (two_workers, instant_trials, worker_memory, start_up)
    }
    targets = Targets()
    for name in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory() as scratch:
            sections[name](Path(scratch), targets)
    targets.exit()


if __name__ == "__main__":
    main()
