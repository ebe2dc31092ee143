"""Do a study's time and memory grow in proportion to its instruments, from 50 to 500?"""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import Targets, hpo_json, start_run
from trials.market.io.builtin import planted_basket

COUNTS, BARS = (50, 160, 500), 5_000


def _peak_bytes(process: psutil.Process) -> int:
    """Returns the most that the process has held, including the tables that it maps."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1_024 * int(status.partition("VmHWM:")[2].split()[0])


def run_study(count: int, folder: Path) -> tuple[float, int, int]:
    """Returns the seconds of the whole command, and the peaks of its worker and of itself."""
    closes = planted_basket(BARS, count, seed=count)
    # Every instrument gets all the bars, so that they grow with the count alone.
    whole = closes.dropna(axis=1)
    more = planted_basket(BARS, count, seed=count + 1).dropna(axis=1).add_prefix("Q")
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
            own, worker = _peak_bytes(run), max([worker, *map(_peak_bytes, run.children())])
        time.sleep(0.1)
    seconds = time.perf_counter() - started
    assert len(hpo_json(folder, "show", "wide")["result"]["test"]["instruments"]) == count
    print(f"{count}: {seconds:.0f} s, worker {worker / 1e6:.0f} MB, driver {own / 1e6:.0f} MB")
    return seconds, worker, own


def main() -> None:
    targets, costs = Targets(), []
    for count in COUNTS:
        with tempfile.TemporaryDirectory() as scratch:
            costs.append(run_study(count, Path(scratch)))
    targets.check(costs[-1][1] < 1.5e9, f"a worker needs {costs[-1][1] / 1e9:.2f} GB for 500")
    for at, (what, unit, scale) in enumerate((("time", "ms", 1e3), ("memory", "MB", 1e-6))):
        early, late = (
            scale * (costs[n + 1][at] - costs[n][at]) / (COUNTS[n + 1] - COUNTS[n]) for n in (0, 1)
        )
        claim = f"an instrument adds {early:.3g} {unit} of {what} up to 160, and {late:.3g} beyond"
        targets.check(late <= 1.5 * early, claim)
    targets.exit()


if __name__ == "__main__":
    main()
