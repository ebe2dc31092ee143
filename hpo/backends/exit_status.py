"""Tells a crash that a configuration caused from a fault of the machine."""

import re
import signal

from hpo.backends.protocol import ExitStatus
from trials.contract import TrainerError
from trials.errors import printable

_ALLOCATION_ERROR = re.compile(
    r"MemoryError|out of memory|can'?t allocate memory|cannot allocate (?:memory|vector)"
    r"|bad_alloc|memory allocation of \d+ bytes failed|RESOURCE_?EXHAUSTED|ALLOC_FAILED",
    re.IGNORECASE,
)
_DISK_ERROR = re.compile(
    r"No space left on device|Disk quota exceeded|Input/output error|Read-only file system"
    r"|Stale file handle"
)
_GPU_ERROR = re.compile(
    r"uncorrectable (?:ECC|NVLink)|busy or unavailable|no CUDA-capable device|No CUDA GPUs"
    r"|fallen off the bus|driver version is insufficient|NVIDIA driver on your system is too old"
    r"|no kernel image is available|Found no NVIDIA driver|not compiled with CUDA"
    r"|CUDA (?:driver initialization failed|unknown error)|unsupported (?:toolchain|display driver)"
    r"|CUDA error: (?:unknown error|initialization error|system not yet|the launch timed out)"
    r"|forward compatibility was attempted|CU(?:BLAS|DNN)_STATUS_(?:NOT_INITIALIZED|ARCH_MISMATCH)"
    r"|MPS (?:client|server)|Driver/library version mismatch"
)
GPU_FAILED = "the GPU failed"
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
# A shell that wraps the trainer reports its death by a signal as 128 plus the signal's number.
_KILLED = {status for number in _FROM_OUTSIDE for status in (-number, 128 + number)}
_LAST_LINES = 12


def exit_status_of(error: BaseException) -> tuple[ExitStatus, str]:
    if isinstance(error, TrainerError):
        detail, lines = str(error), error.tail.strip().splitlines()[-_LAST_LINES:]
    else:
        detail = f"{type(error).__name__}: {error}".removesuffix(": ")
        lines = [detail]
        # Our note says where the user's code raised, so it must outlast the cut below.
        detail = detail[:400] + "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    for line in reversed(lines):
        if _ALLOCATION_ERROR.search(line):
            return "out_of_memory", f"an allocation failed: {printable(line)[-300:]}"
        if _DISK_ERROR.search(line):
            return "lost", f"the disk failed: {printable(line)[-300:]}"
        if _GPU_ERROR.search(line):
            return "lost", f"{GPU_FAILED}: {printable(line)[:300]}"
    killed = isinstance(error, TrainerError) and error.status in _KILLED
    return "lost" if killed else "crashed", printable(detail)[:600]
