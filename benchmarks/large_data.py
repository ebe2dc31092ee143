"""What do five million bars cost, and 500 instruments? Name sections to run only those."""

import gzip
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.common import Targets, hpo_json, run_sections, start_run
from trials.market.io.builtin import planted_basket

SMALL, LARGE = 500_000, 5_000_000
INSTRUMENTS, BASKET_BARS = (50, 160, 500), 5_000
READERS = {
    "ours": "from trials.market.io.reader import read_bars as read",
    "pandas": "import pandas; read = lambda path: pandas.read_csv(path, parse_dates=['Date'])",
}
_TIMED = """
import pathlib, sys, time
peak = lambda: int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024
before, started = peak(), time.perf_counter()
read(pathlib.Path(sys.argv[1]))
print(time.perf_counter() - started, peak() - before)
"""
_CAPPED = ["sh", "-c", 'ulimit -v 1953125 && exec "$@"', "sh", sys.executable, "-m", "hpo"]


def write_bars(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    close = (4_000 * np.exp(rng.normal(0, 3e-4, count).cumsum())).round(2)
    opening = (np.r_[close[0], close[:-1]] + rng.integers(-2, 3, count) / 100).round(2)
    reach = rng.integers(0, 80, (2, count)) / 100
    columns = {
        "Date": np.datetime64("2015-01-01", "s") + 60 * np.arange(count),
        "Open": opening,
        "High": (np.maximum(opening, close) + reach[0]).round(2),
        "Low": (np.minimum(opening, close) - reach[1]).round(2),
        "Close": close,
        "Volume": rng.integers(1, 9_999, count),
    }
    csv.write_csv(pa.table(columns), path)


def reading_cost(reader: str, path: Path) -> np.ndarray:
    """Seconds, and bytes beyond those of the libraries."""
    done = subprocess.run(
        [sys.executable, "-c", READERS[reader] + _TIMED, path], capture_output=True, check=True
    )
    return np.array(done.stdout.split(), dtype=float)


def compare_reading(folder: Path, targets: Targets) -> None:
    cost = {}
    for count in (SMALL, LARGE):
        write_bars(path := folder / "bars.csv", count)
        turns = np.array([[reading_cost(reader, path) for reader in READERS] for _ in range(3)])
        cost[count], ratios = np.median(turns[:, 0], axis=0), turns[:, 0, 0] / turns[:, 1, 0]
        print(
            f"{count:,} bars: {cost[count][0]:.1f} s and {cost[count][1] / 1e6:,.0f} MB; "
            f"{np.median(ratios):.2f}x pandas's time ({ratios.min():.2f} to {ratios.max():.2f})"
        )
    targets.check(np.median(ratios) <= 2, "within 2x of pandas")
    seconds, memory = cost[LARGE] / cost[SMALL]
    targets.check(
        max(seconds, memory) <= 13,
        f"10x the bars take {seconds:.1f}x the time and {memory:.1f}x the memory",
    )


def run_study(folder: Path, targets: Targets) -> None:
    spec = {
        "name": "large",
        "task": {"kind": "market", "data": "bars.csv"},
        "space": {"value_head": "scalar", "use_ensemble": False, "dueling_hidden_dim": 128},
        "budget": {"trials": 4},
        "training": {"steps": 4_000, "epochs": 4},
        "finalists": {"count": 1, "seeds": 2},
    }
    started, mapped = time.perf_counter(), {}
    run = start_run(spec, folder, workers=2)
    while run.poll() is None:
        time.sleep(0.5)
        with suppress(psutil.Error):
            for worker in run.children():
                maps = worker.memory_maps()
                if tables := [each for each in maps if each.path.endswith(".tables")]:
                    own = sum(each.anonymous for each in maps)
                    size, least = tables[0].size, mapped.get(worker.pid, (0, 0, own))[2]
                    mapped[worker.pid] = (tables[0].path, size, min(least, own))
    study, trials = (hpo_json(folder, verb, "large") for verb in ("show", "trials"))
    paths, sizes, own = zip(*mapped.values(), strict=True)
    targets.check(
        len(paths) == 2 and len(set(paths)) == 1 and max(own) < sizes[0] / 2,
        f"both workers map one file of {sizes[0] / 1e6:,.0f} MB, "
        f"beside {max(own) / 1e6:.0f} MB each of their own",
    )
    epoch = max(trial["seconds"] / len(trial["epochs"]) for trial in trials)
    targets.check(
        epoch < 10 and study["state"] == "finished",
        f"an epoch of 125 updates and its scoring take {epoch:.1f} s at most; the whole study, "
        f"with its test on a million bars, took {time.perf_counter() - started:.0f} s",
    )


def write_excesses(folder: Path) -> dict[str, list[object]]:
    with (folder / "huge.csv").open("wb") as file:
        file.truncate(1_100_000_000)
    (folder / "rows.csv").write_bytes(b"Date,Close\n" + b"2024-01-02,1\n" * 10_000_001)
    block = b"2024-01-02,1\n" * 1_000_000
    (folder / "bomb.gz").write_bytes(gzip.compress(block) * 400)
    with (
        zipfile.ZipFile(folder / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("bars.csv", "w") as member,
    ):
        member.writelines([block] * 80)
    parquet.write_table(pa.table({"Close": pa.repeat(1.0, 20_000_000)}), folder / "bomb.parquet")
    chain = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    (folder / "aliases.yaml").write_text("\n".join(["a0: &a0 [x]", *chain]))
    files = ("huge.csv", "rows.csv", "bomb.gz", "bomb.zip", "bomb.parquet")
    return {name: ["data", "check", folder / name] for name in files} | {
        "aliases.yaml": ["run", folder / "aliases.yaml"]
    }


def check_refusals(folder: Path, targets: Targets) -> None:
    for name, arguments in write_excesses(folder).items():
        started = time.perf_counter()
        done = subprocess.run([*_CAPPED, *arguments], capture_output=True, text=True, cwd=folder)
        seconds, refused = (
            time.perf_counter() - started,
            done.returncode == 2 and "limits." in done.stderr,
        )
        targets.check(
            refused and seconds < 10,
            f"{name} is refused in {seconds:.1f} s under 2 GB" + done.stderr * (not refused),
        )


def _high_water(process: psutil.Process) -> int:
    """Returns the most that the process has held, including the tables that it maps."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1_024 * int(status.partition("VmHWM:")[2].split()[0])


def _basket_study(count: int, folder: Path) -> tuple[float, int, int]:
    """Returns the seconds of the whole command, and the peaks of its worker and of itself."""
    closes = planted_basket(BASKET_BARS, count, seed=count)
    # Every instrument gets all the bars, so that they grow with the count alone.
    whole = closes.dropna(axis=1)
    more = planted_basket(BASKET_BARS, count, seed=count + 1).dropna(axis=1).add_prefix("Q")
    whole.join(more).iloc[:, :count].to_csv(folder / "basket.csv", float_format="%.9g")
    spec = {
        "name": "wide",
        "task": {"kind": "market", "data": "basket.csv", "symbols": "all", "refit": "2y"},
        "budget": {"trials": 1},
        "training": {"steps": 1_000 * count},
        "finalists": {"count": 1, "seeds": 1},
    }
    started, worker, own = time.perf_counter(), 0, 0
    run = start_run(spec, folder, workers=1)
    while run.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            own, worker = _high_water(run), max([worker, *map(_high_water, run.children())])
        time.sleep(0.1)
    seconds = time.perf_counter() - started
    assert len(hpo_json(folder, "show", "wide")["result"]["test"]["instruments"]) == count
    print(f"{count}: {seconds:.0f} s, worker {worker / 1e6:.0f} MB, driver {own / 1e6:.0f} MB")
    return seconds, worker, own


def wide_baskets(folder: Path, targets: Targets) -> None:
    """Do a study's time and memory grow in proportion to its instruments, from 50 to 500?"""
    costs = [_basket_study(n, Path(tempfile.mkdtemp(dir=folder))) for n in INSTRUMENTS]
    targets.check(costs[-1][1] < 1.5e9, f"a worker needs {costs[-1][1] / 1e9:.2f} GB for 500")
    for at, (what, unit, scale) in enumerate((("time", "ms", 1e3), ("memory", "MB", 1e-6))):
        early, late = (
            scale * (costs[n + 1][at] - costs[n][at]) / (INSTRUMENTS[n + 1] - INSTRUMENTS[n])
            for n in (0, 1)
        )
        claim = f"an instrument adds {early:.3g} {unit} of {what} up to 160, and {late:.3g} beyond"
        targets.check(late <= 1.5 * early, claim)


def long_files(folder: Path, targets: Targets) -> None:
    compare_reading(folder, targets)
    run_study(folder, targets)
    check_refusals(folder, targets)


if __name__ == "__main__":
    run_sections(long_files, wide_baskets)
