"""A noisy trainer command that resumes as its first argument says, and notes what it trains."""

import json
import os
import random
import sys
import time
from pathlib import Path

mode = sys.argv[1]
trial = json.loads(Path(os.environ["HPO_TRIAL"]).read_text())
saved, done = Path(trial["checkpoint_dir"], "epoch.txt"), 0
if mode == "resumes":
    done = trial["last_epoch"]
elif mode == "runs-ahead" and saved.exists():
    done = trial["epochs"]
elif mode == "corrupt" and saved.exists():
    sys.exit("the checkpoint is truncated")
with Path("starts.txt").open("a") as starts:
    print(trial["seed"], done, file=starts)
for epoch in range(done + 1, trial["epochs"] + 1):
    if mode != "saves-nothing":
        saved.write_text(str(epoch))
    luck = random.Random(f"{trial['seed']} {epoch}").gauss(0, 0.2)
    print(json.dumps({"epoch": epoch, "score": trial["params"]["x"] + luck}))
    time.sleep(0.005)
