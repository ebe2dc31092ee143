"""Finds the GPUs that this process may use, without loading torch or touching CUDA."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"
_QUERY_SECONDS = 20
# For each major version of CUDA: the oldest driver, and the lowest capability in torch's build.
_OLDEST = {13: (580, (7, 5)), 12: (525, (5, 0))}
_REINSTALL = "docs/scaling.md says how to install one that suits it"


@dataclass(frozen=True)
class Gpu:
    index: int
    """The place in nvidia-smi's order, by bus. Workers go by `uuid`, which nothing alters."""
    uuid: str
    name: str
    free_bytes: float
    """Infinite where the driver does not say."""
    capability: Sequence[int] | None = None
    exclusive: bool = False
    """Whether the GPU admits one process at a time."""
    whole: str = ""
    """For a MIG slice, this is the UUID of the GPU that it is part of."""

    @property
    def label(self) -> str:
        return f"GPU {self.index} ({self.name})"


@dataclass(frozen=True)
class Inventory:
    gpus: tuple[Gpu, ...] = ()
    why_none: str = ""
    driver: str = ""

    def without(self, fault: Callable[[Gpu], str | None]) -> "Inventory":
        """Leaves out each GPU that has a `fault`. If none remains, the faults are the reason."""
        faults = [fault(gpu) for gpu in self.gpus]
        kept = tuple(gpu for gpu, why in zip(self.gpus, faults, strict=True) if not why)
        why = "; ".join(dict.fromkeys(filter(None, faults))) or self.why_none
        return replace(self, gpus=kept, why_none="" if kept else why)

    def for_torch(self) -> "Inventory":
        return self.without(self.unfit_for_torch)

    def unfit_for_torch(self, gpu: Gpu) -> str | None:
        if not (cuda := torch_cuda()):
            return "the installed torch is built without CUDA"
        driver, capability = _OLDEST.get(int(cuda.partition(".")[0]), (0, (0, 0)))
        built = f"the installed torch is built for CUDA {cuda}, which needs"
        if self.driver and int(self.driver.partition(".")[0]) < driver:
            return f"{built} driver {driver}, and this one is {self.driver} ({_REINSTALL})"
        if gpu.capability and tuple(gpu.capability) < capability:
            least, own = (".".join(map(str, each)) for each in (capability, gpu.capability))
            return f"{built} compute capability {least}, and {gpu.label} has {own} ({_REINSTALL})"
        if gpu.capability and gpu.capability[0] >= 10 and [*map(int, cuda.split("."))] < [12, 8]:
            return f"{built} a GPU older than Blackwell, and {gpu.label} is not ({_REINSTALL})"
        return None


def find_gpus(allowed: Sequence[str] | None = None) -> Inventory:
    """Returns the usable GPUs, or the reason why there are none.

    `allowed` is the operator's list of indices and UUIDs. It only narrows what is visible.
    """
    visible = os.environ.get(VISIBLE)
    if allowed is not None and not allowed:
        return Inventory(why_none="`gpus` in the operator's file is empty")
    if visible is not None and not visible.strip():
        return Inventory(why_none=f"{VISIBLE} is empty")
    try:
        command = [sys.executable, "-P", "-m", "trials.common.nvml"]
        found = json.loads(subprocess.check_output(command, timeout=_QUERY_SECONDS))
    except (OSError, ValueError, subprocess.SubprocessError):
        return Inventory(why_none="NVIDIA's driver did not answer")
    if not (gpus := [Gpu(**each) for each in found.get("gpus", ())]):
        return Inventory(why_none=found["why_none"])
    return replace(_narrowed(gpus, visible, allowed), driver=found["driver"])


def _narrowed(gpus: list[Gpu], visible: str | None, allowed: Sequence[str] | None) -> Inventory:
    if visible is not None:
        # As in CUDA itself, the list ends at its first entry that names no GPU.
        named = takewhile(bool, (_named(gpus, entry) for entry in visible.split(",")))
        if not (gpus := list({gpu.uuid: gpu for each in named for gpu in each}.values())):
            return Inventory(why_none=f"{VISIBLE} is {visible!r}, which names no GPU here")
    if allowed is not None:
        listed = [gpu for entry in allowed for gpu in _named(gpus, entry)]
        if not (gpus := [gpu for gpu in gpus if gpu in listed]):
            why = f"`gpus` in the operator's file is {list(allowed)}, which names no visible GPU"
            return Inventory(why_none=why)
    return Inventory(tuple(gpus))


def _named(gpus: list[Gpu], entry: str) -> list[Gpu]:
    """Returns the GPU that an index or the start of a UUID names, or all its slices."""
    entry = entry.strip()
    found = [
        gpu
        for gpu in gpus
        if entry in (str(gpu.index), gpu.uuid)
        or (entry.startswith("GPU-") and gpu.whole.startswith(entry))
    ]
    return found if len({gpu.index for gpu in found}) == 1 else []


@cache
def torch_cuda() -> str | None:
    """Returns the version of CUDA that the installed torch is built for, if any."""
    package = find_spec("torch")
    assert package is not None and package.origin is not None
    facts = Path(package.origin).with_name("version.py").read_text()
    found = re.search(r"^cuda\b.*= *['\"]([\d.]+)", facts, re.MULTILINE)
    return found[1] if found else None
