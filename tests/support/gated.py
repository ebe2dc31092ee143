"""A trainer that halts after its second epoch for as long as a file `gate` is in its home."""

import os
import sys
import time
from pathlib import Path


def epochs(x, seed, folder):
    for epoch in range(1, 5):
        while epoch == 3 and Path(os.environ["HOME"], "gate").exists():
            time.sleep(0.05)
        Path(folder, "model").mkdir(exist_ok=True)
        Path(folder, "model/weights.txt").write_text(f"{x} {seed} {epoch}")
        yield score_of(x, seed, epoch)


def score_of(x, seed, epoch):
    return -((x - 0.3) ** 2) - 1 / epoch + seed % 100 / 1e4


if __name__ == "__main__":
    for score in epochs(float(sys.argv[1]), int(sys.argv[2]), sys.argv[3]):
        print("reward:", score)
