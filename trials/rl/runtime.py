"""Sets up the process in which trials train."""

import ctypes
import gc
import sys
from collections.abc import Callable
from functools import cache

import torch
from torch import Generator, Tensor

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
    # Frees what the last trial left. Freezing spares later collections the libraries' objects.
    gc.collect()
    _freeze_once(len(sys.modules))
    _allocator("malloc_trim", 0)
    torch.cuda.empty_cache()  # Does nothing until CUDA is in use.


@cache
def _freeze_once(modules: int) -> None:
    """Runs again only after an import. Asking `gc.get_freeze_count` would walk every object."""
    gc.freeze()


def _allocator(function: str, *arguments: int) -> None:
    if sys.platform == "linux" and (call := getattr(ctypes.CDLL(None), function, None)):
        call(*arguments)


def choose_device(name: str, precision: str = "auto") -> torch.device:
    """Returns the torch device, and on a GPU sets the precision of matrix products.

    A worker sees only its own GPU, so that is always the first.
    """
    if name == "cuda":
        products = "ieee" if precision == "fp32" else "tf32"
        torch.backends.cuda.matmul.fp32_precision = products
        torch.backends.cudnn.conv.fp32_precision = products  # type: ignore[attr-defined]
        torch.backends.cudnn.deterministic = True
    return torch.device("cuda:0" if name == "cuda" else name)


def generator_on(device: torch.device) -> Generator:
    """Every agent makes its generator here, so that a simulated GPU can supply its own."""
    return Generator(device)


def works(probe: Callable[[], object]) -> bool:
    """Tries something private to torch, which any release may drop or change."""
    try:
        return bool(probe())
    except (AttributeError, TypeError, RuntimeError):
        return False


def full_precision(beside: Tensor) -> torch.autocast:
    """Returns a context that suspends mixed precision on the device of `beside`."""
    return torch.autocast("cuda" if beside.is_cuda else "cpu", enabled=False)


def to_host(*groups: dict[str, Tensor]) -> list[dict[str, Tensor]]:
    """Copies small tensors to the host. It queues every copy, and then waits for the GPU once.

    A queued copy takes page-locked memory, which torch never gives back.
    """
    copies = [
        {name: tensor.to("cpu", non_blocking=True) for name, tensor in group.items()}
        for group in groups
    ]
    if any(tensor.is_cuda for group in groups for tensor in group.values()):
        torch.cuda.current_stream().synchronize()
    return copies
