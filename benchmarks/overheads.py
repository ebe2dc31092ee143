"""What a study costs beyond its training. Name sections on the command line to run only those."""

import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

import psutil

from benchmarks.common import (
    EXAMPLES,
    RAINBOW,
    RELEASE,
    Targets,
    check_out,
    hpo,
    hpo_json,
    planned,
    run_sections,
)
from hpo.backends.local import LocalBackend
from hpo.backends.protocol import Ended, Job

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


def worker_memory(folder: Path, targets: Targets) -> None:
    """Random configurations, and after 20 and 200 of them the defaults, to be measured alike."""
    work, rng, sizes = planned({"training": {"steps": 96, "epochs": 1}}, folder), Random(0), []
    short = work.problem.model_copy(update={"test_start": work.problem.validation_start + 20})
    with closing(LocalBackend(1)) as backend:
        for number in range(1, 201):
            drawn = {each.name: each.value_at(rng.random()) for each in RAINBOW.dimensions}
            modest = {"dueling_hidden_dim": 128, "ensemble_size": 3, "num_atoms": 51}
            params = RAINBOW.configure({} if number in (20, 200) else drawn | modest)
            changed = work.model_copy(update={"params": params, "folder": folder, "problem": short})
            backend.start(Job(id=number, work=changed, log=folder / "log"))
            while not (ended := [each for each in backend.poll(1) if isinstance(each, Ended)]):
                pass
            assert ended[0].status == "finished", ended
            sizes.append(psutil.Process(backend.workers()[0].pid).memory_info().rss / 1e6)
    targets.check(
        sizes[199] <= 1.1 * sizes[19],
        f"a worker holds {sizes[19]:.0f} MB after 20 trials and {sizes[199]:.0f} MB after 200",
    )


def first_report(folder: Path, targets: Targets) -> None:
    """The whole of `hpo run`, for one trial of one short epoch, here and in the release."""
    spec = {
        "name": "first",
        "task": {"kind": "market", "dataset": "planted"},
        "budget": {"trials": 1},
    }
    spec |= {"training": {"steps": 96, "epochs": 1}, "finalists": {"count": 0}}
    sources, seconds = (EXAMPLES.parent, check_out(RELEASE, folder / "release")), ([], [])
    for _ in range(6):  # The first turn writes bytecode.
        for source, found in zip(sources, seconds, strict=True):
            started = time.perf_counter()
            hpo("run", spec, Path(tempfile.mkdtemp(dir=folder)), "--workers", 1, source=source)
            found.append(time.perf_counter() - started)
    ours, released = (statistics.median(each[1:]) for each in seconds)
    targets.check(
        ours < released,
        f"the shortest study takes {ours:.1f} s, and the release's {released:.1f} s",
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


if __name__ == "__main__":
    run_sections(two_workers, worker_memory, first_report, start_up)
