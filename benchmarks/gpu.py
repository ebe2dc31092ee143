"""Updates a second on one GPU: eager, captured, bf16 and packed, beside Stable-Baselines3's DQN.

`--device cpu` tries the benchmark itself where there is no GPU; its figures then mean little.
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import torch

from benchmarks.common import Targets, planned
from benchmarks.peer import peer_for
from benchmarks.speed import EXTRAS_OFF, in_turns, our_turns, peer_turns, rates, spread
from hpo.backends import machine
from hpo.backends.local import LocalBackend
from hpo.backends.protocol import Job, Needs, Reported
from trials.gpus.inventory import find_gpus
from trials.runtime import tune_process

_PACKED_SECONDS = 10


def packed_rate(trials: int, device: str, folder: Path) -> float:
    """Of all the trials on the first GPU together, scoring and checkpoints included."""
    work = planned({"space": EXTRAS_OFF, "training": {"steps": 10**7, "epochs": 1_000}}, folder)
    first = [gpu.uuid for gpu in find_gpus().gpus[:1]]
    needs, seen = Needs(device=device, trials_per_gpu=trials), {}
    with closing(LocalBackend(trials, gpus=first)) as backend:
        for job in range(trials):
            own = Path(tempfile.mkdtemp(dir=folder))
            backend.start(
                Job(
                    id=job,
                    work=work.model_copy(update={"folder": own}),
                    needs=needs,
                    log=own / "log",
                )
            )
        since = None
        while since is None or time.monotonic() < since + _PACKED_SECONDS:
            for event in backend.poll(0.05):
                if event.kind == "ended":
                    sys.exit(f"A packed trial ended {event.status}: {event.detail}")
                if isinstance(event, Reported):
                    marks = seen.setdefault(event.job, [])
                    marks[:] = [*(marks if since else []), (time.monotonic(), event.report.updates)]
            if since is None and len(seen) == trials:
                since = time.monotonic()
    return sum((m[-1][1] - m[0][1]) / (m[-1][0] - m[0][0]) for m in seen.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device, targets = parser.parse_args().device, Targets()
    if device == "cuda" and not (found := find_gpus().for_torch()).gpus:
        sys.exit(f"There is no GPU to measure: {found.why_none}.")
    tune_process()
    print(torch.cuda.get_device_name() if device == "cuda" else "The CPU")
    with tempfile.TemporaryDirectory() as scratch:
        plain, mixed = (
            in_turns(
                {"space": EXTRAS_OFF, "training": {"precision": each}}, 2_400, Path(scratch)
            ).model_copy(update={"device": device})
            for each in ("auto", "bf16")
        )
        theirs, *ours = rates(
            peer_turns(plain, peer_for(plain, device)),
            our_turns(plain, capture=False),
            our_turns(plain),
            our_turns(mixed),
        )
        print(f"The peer: {(peer := statistics.median(theirs)):.0f} updates a second")
        for name, measured in zip(("eager", "captured", "captured, bf16"), ours, strict=True):
            print(f"{name}: {statistics.median(measured):.0f}, {spread(measured, theirs)[1]}")
        packed = {}
        for trials in (count for count in (1, 2, 4, 8, 16) if count <= machine.cores()):
            packed[trials] = packed_rate(trials, device, Path(scratch)) / peer
            print(f"{trials} on the GPU: {packed[trials]:.1f}x", flush=True)
    targets.check(spread(ours[1], theirs)[0] >= 5, "one captured trial makes 5x the peer's updates")
    targets.check(max(packed.values()) >= 20, "a packed GPU makes 20x")
    targets.exit()


if __name__ == "__main__":
    main()
