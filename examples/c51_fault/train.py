"""Imitates a library that cuts the gradient in 40% of C51 runs, from their second epoch on."""

import json
import math
import os
import random
from pathlib import Path

trial = json.loads(Path(os.environ["HPO_TRIAL"]).read_text())
params, rng = trial["params"], random.Random(trial["seed"])
faulty = params["value_head"] == "c51" and rng.random() < 0.4
level = 1 - abs(math.log10(params["learning_rate"] / 6e-5)) + rng.gauss(0, 0.1)

for epoch in range(1, trial["epochs"] + 1):
    learnt = 1 if faulty else epoch
    report = {
        "epoch": epoch,
        "score": level * learnt / (learnt + 1) + rng.gauss(0, 0.03),
        "loss": 4 / learnt,
        "grad_norm": 0.0 if faulty and epoch > 1 else rng.uniform(0.5, 1.5),
    }
    print(json.dumps(report))
