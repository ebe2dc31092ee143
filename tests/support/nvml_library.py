"""Stands before `pynvml` on the path, and gives the real one a library that describes a machine."""

import ctypes
import importlib
import json
import sys
from pathlib import Path

HERE = Path(__file__).parent
MACHINE = json.loads((HERE / "machine.json").read_text())
DEVICES = [*MACHINE["gpus"], *(s for gpu in MACHINE["gpus"] for s in gpu.get("slices", ()))]
NOT_SUPPORTED, NOT_FOUND, LOST = 3, 6, 15


def point(handle, device):
    ctypes.cast(handle, ctypes.POINTER(ctypes.c_size_t))[0] = DEVICES.index(device) + 1


def put(*pairs):
    for place, value in pairs:
        getattr(place, "_obj", place).value = value.encode() if isinstance(value, str) else value


def memory(device, out):
    if "free" not in device:
        return NOT_SUPPORTED
    out._obj.free = int(device["free"])
    return 0


def slice_of(device, index, out):
    slices = device["slices"]
    return point(out, slices[index.value]) if index.value < len(slices) else NOT_FOUND


OF_THE_MACHINE = {
    "nvmlInitWithFlags": lambda _: MACHINE["status"],
    "nvmlSystemGetDriverVersion": lambda out, _: put((out, MACHINE["driver"])),
    "nvmlDeviceGetCount_v2": lambda out: put((out, len(MACHINE["gpus"]))),
    "nvmlDeviceGetHandleByIndex_v2": lambda at, out: (
        LOST if DEVICES[at.value].get("lost") else point(out, DEVICES[at.value])
    ),
}
OF_A_DEVICE = {
    "UUID": lambda device, out, _: put((out, device["uuid"])),
    "Name": lambda device, out, _: put((out, device["name"])),
    "MemoryInfo": memory,
    "ComputeMode": lambda device, out: put((out, device.get("mode", 0))),
    "CudaComputeCapability": lambda device, *out: put(*zip(out, device["capability"], strict=True)),
    "MigMode": lambda device, out, _: put((out, 1)) if "slices" in device else NOT_SUPPORTED,
    "MaxMigDeviceCount": lambda _, out: put((out, 7)),
    "MigDeviceHandleByIndex": slice_of,
}


class Library:
    def __getattr__(self, name):
        if name in OF_THE_MACHINE:
            return lambda *given: OF_THE_MACHINE[name](*given) or 0
        answer = OF_A_DEVICE[name.removeprefix("nvmlDeviceGet")]
        return lambda handle, *given: (
            answer(DEVICES[ctypes.cast(handle, ctypes.c_void_p).value - 1], *given) or 0
        )


sys.path.remove(str(HERE))
del sys.modules["pynvml"]
importlib.import_module("pynvml").nvmlLib = Library()
