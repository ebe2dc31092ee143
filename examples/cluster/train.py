"""A stand-in for your script: it fits a line by gradient descent, and knows nothing of hpo."""

import argparse
import json
import random
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path, default=Path())
parser.add_argument("--epoch-seconds", type=float, default=0.2)
options = parser.parse_args()

rng, slope = random.Random(options.seed), 0.0
for epoch in range(1, 9):
    for _ in range(50):
        x = rng.gauss(0, 1)
        slope += options.lr * x * (3 * x + rng.gauss(0, 1) - slope * x)
    time.sleep(options.epoch_seconds)
    (options.out / "model.json").write_text(json.dumps({"slope": slope}))
    print(f"epoch {epoch}, error: {abs(slope - 3):.5f}")
