"""Finds the GPUs that this process may use, without loading torch or touching CUDA."""

import csv
import math
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"
_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,name,memory.free", "--format=csv,noheader,nounits")
_QUERY_SECONDS = 20


@dataclass(frozen=True)
class Gpu:
    index: int
    """It follows nvidia-smi's order, by bus.

    Workers are pinned by `uuid`, which no order alters.
    """
    uuid: str
    name: str
    free_bytes: float
    """It is infinite where the driver does not say."""


@dataclass(frozen=True)
class Inventory:
    gpus: tuple[Gpu, ...] = ()
    why_none: str = ""

    def for_torch(self) -> "Inventory":
        if self.gpus and not torch_has_cuda():
            return Inventory(why_none="the installed torch is built without CUDA")
        return self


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
        done = subprocess.run(_QUERY, capture_output=True, text=True, timeout=_QUERY_SECONDS)
    except FileNotFoundError:
        return Inventory(why_none="nvidia-smi is not installed, so there is no NVIDIA driver")
    except (OSError, subprocess.TimeoutExpired) as error:
        return Inventory(why_none=f"nvidia-smi did not answer ({error})")
    if done.returncode or not (gpus := parse_gpus(done.stdout)):
        said = (done.stdout + done.stderr).strip().partition("\n")[0][:200]
        return Inventory(why_none=f"nvidia-smi lists no GPU ({said})")
    return narrowed(gpus, visible, allowed)


def parse_gpus(listing: str) -> list[Gpu]:
    rows = (row for row in csv.reader(listing.splitlines(), skipinitialspace=True) if len(row) > 3)
    return [
        Gpu(int(index), uuid, ", ".join(name), int(free) * 2**20 if free.isdigit() else math.inf)
        for index, uuid, *name, free in rows
        if index.isdigit()
    ]


def narrowed(gpus: list[Gpu], visible: str | None, allowed: Sequence[str] | None) -> Inventory:
    if visible is not None:
        # As in CUDA itself, the list ends at its first entry that names no GPU.
        named = takewhile(bool, (_named(gpus, entry) for entry in visible.split(",")))
        if not (gpus := [gpu for gpu in dict.fromkeys(named) if gpu]):
            return Inventory(why_none=f"{VISIBLE} is {visible!r}, which names no GPU here")
    if allowed is not None:
        listed = [_named(gpus, entry) for entry in allowed]
        if not (gpus := [gpu for gpu in gpus if gpu in listed]):
            why = f"`gpus` in the operator's file is {list(allowed)}, which names no visible GPU"
            return Inventory(why_none=why)
    return Inventory(tuple(gpus))


def _named(gpus: list[Gpu], entry: str) -> Gpu | None:
    entry = entry.strip()
    if entry.startswith("MIG-"):  # A slice of a GPU, which the listing leaves out.
        return next((c for c in gpus if c.uuid == entry), Gpu(0, entry, "a MIG slice", math.inf))
    found = [
        gpu
        for gpu in gpus
        if entry == str(gpu.index) or (entry.startswith("GPU-") and gpu.uuid.startswith(entry))
    ]
    return found[0] if len(found) == 1 else None


@cache
def torch_has_cuda() -> bool:
    package = find_spec("torch")
    assert package is not None and package.origin is not None
    facts = Path(package.origin).with_name("version.py").read_text()
    return re.search(r"^cuda\b.*= *['\"]", facts, re.MULTILINE) is not None
