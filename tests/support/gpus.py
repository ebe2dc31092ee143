"""Described machines. `pynvml` is the real one, and only the driver's library is a stand-in."""

import json
from pathlib import Path

H100 = {"uuid": "GPU-aaaa1111", "name": "NVIDIA H100 80GB HBM3", "free": 80e9, "capability": [9, 0]}
T4 = {"uuid": "GPU-bbbb2222", "name": "NVIDIA T4", "free": 4e9, "capability": [7, 5]}


def install_driver(folder, *gpus, driver="580.65.06", status=0):
    """Returns the folder to put on PYTHONPATH. `status` is NVML's answer as it starts."""
    (folder := folder / "driver").mkdir(exist_ok=True)
    (folder / "pynvml.py").write_text(Path(__file__).with_name("nvml_library.py").read_text())
    machine = {"gpus": gpus or [H100, T4], "driver": driver, "status": status}
    (folder / "machine.json").write_text(json.dumps(machine))
    return str(folder)
