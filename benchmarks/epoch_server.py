"""Trains an epoch for each line that it reads, with the code of any commit. See `whole_space`."""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import planned
from trials.rl.runtime import tune_process
from trials.rl.training import Trainer


def main(folder: Path) -> None:
    for asked in map(json.loads, sys.stdin):
        if (epoch := asked["epoch"]) == 1:
            trainer = None  # Frees the last one first.
            tune_process()
            work = planned({"training": asked["training"]}, Path(tempfile.mkdtemp(dir=folder)))
            trainer = Trainer(
                work.model_copy(update={key: asked[key] for key in ("params", "seed")})
            )
        started = time.perf_counter()
        trainer.train_epoch(epoch)
        seconds = time.perf_counter() - started
        updates = trainer.updates_after(epoch) - trainer.updates_after(epoch - 1)
        score = trainer.assess(epoch, *trainer.measure()).score
        print(json.dumps({"updates": updates, "seconds": seconds, "score": score}), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
