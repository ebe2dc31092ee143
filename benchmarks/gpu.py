"""Proves and measures one GPU in under 8 minutes, with no network, database server or peer.

It checks each agent against the CPU, runs a small study, and times one trial and a packed GPU
against one core. `--device cpu` rehearses it where there is no GPU, and judges no speed.
"""

import argparse
import multiprocessing
import os
import platform
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.agreement import CHECKED, agreement
from benchmarks.common import EXAMPLES, Saved, Targets, hpo, hpo_json, importing, planned
from hpo.backends import machine
from hpo.backends.local import LocalBackend
from hpo.backends.protocol import MOST_TRIALS_PER_GPU, Job, Needs, Reported
from trials.common.gpus import VISIBLE, find_gpus
from trials.selfcheck import TOLERANCE

Figures = dict[str, Any]
_LONGEST_TIMING = 90
_MOST_SECONDS = 8 * 60


def study(device: str, folder: Path) -> Figures:
    """Runs a search, its finalists and its test through `hpo run`."""
    spec = {
        "name": "proof",
        "task": {"kind": "market", "dataset": "planted"},
        "budget": {"trials": 4},
        "training": {"steps": 2_000, "epochs": 2},
        "finalists": {"count": 1, "seeds": 2},
        "resources": {"device": device},
    }
    started = time.monotonic()
    result = hpo("run", spec, folder, "--workers", min(4, machine.cores()))["result"]
    trials = hpo_json(folder, "trials", "proof")
    sound = (
        each["device"].startswith(device) and each["state"] != "failed" and each["attempts"] == 1
        for each in trials
    )
    seconds = time.monotonic() - started
    return {"sound": sum(sound), "trials": len(trials), "verdict": result["verdict"], "s": seconds}


def packed_rate(trials: int, device: str, seconds: float, folder: Path) -> Figures:
    """Counts the updates of default Rainbow in real workers, scoring and checkpoints included."""
    steps = 10**7 if seconds else 2 * 10**6  # A rehearsal need not wait for long epochs.
    work = planned({"training": {"steps": steps, "epochs": 1_000}}, folder)
    needs, marks = Needs(device=device, trials_per_gpu=trials), dict[int, list[tuple[float, int]]]()
    with closing(LocalBackend(trials)) as backend:
        for job in range(trials):
            own = work.model_copy(update={"folder": Path(tempfile.mkdtemp(dir=folder))})
            backend.start(Job(id=job, work=own, needs=needs, log=own.folder / "log"))
        since, give_up = None, time.monotonic() + _LONGEST_TIMING
        while not since or time.monotonic() < since + seconds or min(map(len, marks.values())) < 2:
            if time.monotonic() > give_up:
                raise TimeoutError(f"{len(marks)} of {trials} trials have reported an epoch")
            for event in backend.poll(0.05):
                if event.kind == "ended":
                    raise RuntimeError(f"a trial ended {event.status}: {event.detail}")
                if isinstance(event, Reported):
                    marks.setdefault(event.job, []).append((time.monotonic(), event.report.updates))
            # Only epochs that begin once every trial is training count.
            if not since and len(marks) == trials:
                since, marks = time.monotonic(), {job: [] for job in marks}
    return {"updates/s": sum((m[-1][1] - m[0][1]) / (m[-1][0] - m[0][0]) for m in marks.values())}


def _or_error(measure: Callable[[], Figures]) -> Figures:
    """A GPU may be at hand only briefly, so one stage's fault must not hide the others' figures."""
    try:
        return measure()
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return {"error": str(error).strip()}


def _pin(device: str) -> str:
    """Leaves one GPU visible to this process and its children, and returns its name."""
    os.environ.update(importing(EXAMPLES.parent))
    if device == "cpu":
        os.environ[VISIBLE] = ""
        return "the CPU"
    if not (found := find_gpus().for_torch()).gpus:
        sys.exit(f"There is no GPU to measure: {found.why_none}. `--device cpu` is a rehearsal.")
    os.environ[VISIBLE] = (gpu := max(found.gpus, key=lambda each: each.free_bytes)).uuid
    return gpu.name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, default=Path("gpu.jsonl"), help="Gets the figures.")
    parser.add_argument("--seconds", type=float, default=10, help="How long each timing lasts.")
    options, targets, started = parser.parse_args(), Targets(), time.monotonic()
    device, name, cores = options.device, _pin(options.device), machine.cores()
    options.out.write_text("")
    saved = Saved(options.out)

    def stage(key: str, measure: Callable[..., Figures], *arguments: object) -> Figures:
        return saved.once(key, partial(_or_error, partial(measure, *arguments)))

    versions = {"python": platform.python_version(), "torch": version("torch")}
    stage("machine", lambda: {"device": name, "cores": cores, **versions})
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # In a process of its own, whose hold on the GPU ends before the timings.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for label in CHECKED:
                found = stage(label, pool.submit(agreement, label, device, folder).result)
                apart = [found.get(key, 1) for key in ("from the CPU", "captured from eager")]
                holds = all(each <= TOLERANCE for each in apart) and not found["not captured"]
                targets.check(holds, f"{label} trains as on the CPU, and alike when captured")
        found = stage("study", study, device, folder)
        targets.check(found.get("sound") == 4, f"a study ran to its verdict on {name}")
        timed = partial(packed_rate, seconds=options.seconds, folder=folder)
        rates = [stage("one core", timed, 1, "cpu")]
        most = min(cores, MOST_TRIALS_PER_GPU if device == "cuda" else 2)
        for trials in sorted({1, min(4, most), most}):
            rates.append(stage(f"{trials} on {name}", timed, trials, device))
    targets.check(timed_all := all("updates/s" in each for each in rates), "every timing ended")
    if timed_all:
        core, one, *packed = (each["updates/s"] for each in rates)
        ratios = {"one trial": one / core, "packed": max([one, *packed]) / core}
        stage("times one core", lambda: ratios)
        if device == "cuda":
            targets.check(ratios["packed"] >= 20, "a packed GPU trains 20 times one core")
    seconds = stage("whole", lambda: {"s": time.monotonic() - started})["s"]
    if device == "cuda":
        targets.check(seconds < _MOST_SECONDS, "it took under 8 minutes")
    targets.exit()


if __name__ == "__main__":
    main()
