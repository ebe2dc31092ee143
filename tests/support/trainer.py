"""A trainer command that behaves, or misbehaves, as its first argument says."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

mode, pause = sys.argv[1], float(sys.argv[2])
trial = json.loads(Path(os.environ["HPO_TRIAL"]).read_text())
folder = Path(trial["checkpoint_dir"])

if mode == "environment":
    print(json.dumps(dict(os.environ)))
elif mode == "garbage":
    sys.stdout.buffer.write(
        b'\xff\x00{"epoch": "one"}\n[1, 2]\n{"epoch": -1, "score": 1}\n' + b"{" * 99_999
    )
    sys.exit()
elif mode == "silent":
    sys.exit()
elif mode == "gigabyte":
    print("first line")
    for _ in range(1_000):
        sys.stdout.buffer.write(b"x" * 1_000_000)
    print()
elif mode in ("grandchild", "hang"):
    sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    print("grandchild", subprocess.Popen(sleeper, start_new_session=mode == "grandchild").pid)
elif mode == "raise":
    raise RuntimeError("the trainer is broken")
elif mode == "allocate":
    bytearray(1 << 50)
elif mode == "segfault":
    os.kill(os.getpid(), signal.SIGSEGV)
elif mode == "killed" or (mode == "killed-once" and trial["attempt"] == 1):
    os.kill(os.getpid(), signal.SIGKILL)
elif mode == "hoard":
    hoard = bytearray(b"x") * 300_000_000
    time.sleep(2.5)
    os.kill(os.getpid(), signal.SIGKILL)
elif mode == "gpu" or (mode == "gpu-memory" and trial["attempt"] > 1):
    print("GPU", os.environ["CUDA_VISIBLE_DEVICES"], "worker", os.getppid())
elif mode == "gpu-memory":
    time.sleep(1)
    sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
elif mode == "resume" and trial["last_epoch"]:
    print("found", (folder / "model.txt").read_text())
elif mode == "disk" and trial["attempt"] == 1:
    Path("/dev/full").write_text("checkpoint")
elif mode == "careful":
    print("folder", folder)
    if trial["last_epoch"]:
        json.loads((folder / f"epoch-{trial['last_epoch']}.json").read_text())
elif mode == "daemon" and trial["attempt"] == 1:
    print(
        "daemon",
        subprocess.check_output("setsid sleep 600 >&- 2>&- & echo $!", shell=True, text=True),
    )
    time.sleep(600)
elif mode == "locks-the-home" and (trial["number"], trial["attempt"]) == (1, 1):
    subprocess.run(["chmod", "-R", "a-w", os.environ["HPO_HOME"]], check=True)
elif mode == "doomed" and trial["last_epoch"]:
    sys.exit("the output folder exists")
elif mode == "gossip":
    print(Path.cwd())
    sys.exit(f"{__file__} was called with {sys.argv}")

for epoch in range(trial["last_epoch"] + 1, trial["epochs"] + 1):
    time.sleep(600 if mode == "hang" and epoch == 2 else pause)
    if mode == "doomed" and epoch == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    (folder / "model.txt").write_text(f"{trial['seed']} {epoch}")
    score = -((trial["params"]["x"] - 0.3) ** 2) - 1 / epoch
    if mode == "careful":
        (folder / f"epoch-{epoch}.json").write_text(json.dumps({"seed": trial["seed"]}))
        score += trial["seed"] % 100 / 1e4
    elif mode == "huge" and abs(trial["params"]["x"] - 0.5) > 0.1:
        score = 1e308 if trial["params"]["x"] > 0.5 else -1e308
    print(json.dumps({"epoch": epoch, "score": float("nan") if mode == "nan" else score}))
