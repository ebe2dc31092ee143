"""A whole trainer command: fits a slope by stochastic gradient descent, and can be resumed."""

import json
import os
import random
from pathlib import Path

trial = json.loads(Path(os.environ["HPO_TRIAL"]).read_text())
params, folder = trial["params"], Path(trial["checkpoint_dir"])

# A checkpoint for each epoch: the one after `last_epoch` may exist without having been reported.
slope, velocity = 0.0, 0.0
if trial["last_epoch"]:
    slope, velocity = json.loads((folder / f"{trial['last_epoch']}.json").read_text())

for epoch in range(trial["last_epoch"] + 1, trial["epochs"] + 1):
    rng = random.Random(f"{trial['seed']} {epoch}")
    for _ in range(100):
        x = rng.gauss(0, 1)
        gradient = (slope * x - rng.gauss(3 * x, 0.5)) * x
        velocity = params.get("momentum", 0) * velocity + gradient
        slope -= params["rate"] * velocity
    (folder / f"{epoch}.json").write_text(json.dumps([slope, velocity]))
    error = abs(slope - 3)
    print(json.dumps({"epoch": epoch, "score": error, "loss": error * error}))
