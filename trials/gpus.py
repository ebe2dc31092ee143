"""Whether this process may use a GPU, found without loading torch or touching CUDA."""

import os
from pathlib import Path

# The drivers' device files: NVIDIA's, WSL's and AMD's, which obeys CUDA_VISIBLE_DEVICES too.
_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


def has_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(Path(driver).exists() for driver in _DRIVERS)
