"""Lists the GPUs as JSON, by asking NVML: `python -m trials.common.nvml`.

It has a process of its own, since a sick driver may never answer.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import pynvml


def _asked(question: Callable[..., Any], *arguments: Any) -> Any:
    """Returns NVML's answer, or None. Many GPUs leave some question unanswered."""
    try:
        return question(*arguments)
    except pynvml.NVMLError:
        return None


def _devices(handle: Any) -> list[Any]:
    """Returns a GPU's MIG slices if it is divided, since no process can then use it whole."""
    modes = _asked(pynvml.nvmlDeviceGetMigMode, handle)
    if not modes or modes[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [handle]
    places = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle))
    slices = (_asked(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, at) for at in places)
    return [each for each in slices if each is not None]


def _described(index: int) -> Iterator[dict[str, Any]]:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    mode = _asked(pynvml.nvmlDeviceGetComputeMode, handle)
    for device in _devices(handle) if mode != pynvml.NVML_COMPUTEMODE_PROHIBITED else ():
        memory = _asked(pynvml.nvmlDeviceGetMemoryInfo, device)
        yield {
            "index": index,
            "uuid": pynvml.nvmlDeviceGetUUID(device),
            "name": pynvml.nvmlDeviceGetName(device),
            "free_bytes": memory.free if memory else float("inf"),
            "capability": _asked(pynvml.nvmlDeviceGetCudaComputeCapability, handle),
            "exclusive": mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
            "whole": pynvml.nvmlDeviceGetUUID(handle),
        }


def listing() -> dict[str, Any]:
    try:
        pynvml.nvmlInit()
        driver, count = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError_LibraryNotFound:
        return {"why_none": "no NVIDIA driver is installed"}
    except pynvml.NVMLError as error:
        return {"why_none": f"NVIDIA's driver does not work ({error})"}
    # One that has fallen off the bus must not hide the others.
    gpus = [gpu for index in range(count) for gpu in _asked(list, _described(index)) or ()]
    return {"gpus": gpus, "driver": driver, "why_none": "NVIDIA's driver offers no GPU to use"}


if __name__ == "__main__":
    print(json.dumps(listing()))
