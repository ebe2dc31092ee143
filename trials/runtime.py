"""Sets up the process in which trials train."""

import ctypes
import sys

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_LARGEST_INT = 2**31 - 1


def tune_process() -> None:
    # Trials run side by side, one a core; a thread count would also change the rounding.
    torch.set_num_threads(1)
    # Weights that decay toward zero would slow every product.
    torch.set_flush_denormal(True)
    # By default glibc hands each freed tensor back, and the next update faults it in again.
    _allocator("mallopt", _M_MMAP_MAX, 0)
    _allocator("mallopt", _M_TRIM_THRESHOLD, _LARGEST_INT)
    _allocator("malloc_trim", 0)  # What the last trial left goes back now.


def _allocator(function: str, *arguments: int) -> None:
    if sys.platform == "linux" and (call := getattr(ctypes.CDLL(None), function, None)):
        call(*arguments)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.device("cuda:0" if name == "cuda" else name)
