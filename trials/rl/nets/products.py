"""Multiplies matrices with the faster of the two libraries that torch ships for this processor.

Its default, MKL, leaves AVX-512 unused on AMD's processors. There oneDNN is up to twice as fast,
once a product is large enough to repay its set-up.
"""

import os

import torch
from torch import Tensor

from trials.rl.runtime import works

LEAST_MULTIPLY_ADDS = 4_000_000
_TALL = 1_000

# oneDNN keeps code for each shape that it has met, and a worker meets new ones in every trial.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "48")


def _onednn_is_faster() -> bool:
    if (
        not torch.backends.mkldnn.is_available()
        or torch.backends.cpu.get_cpu_capability() != "AVX512"
    ):
        return False
    try:
        with open("/proc/cpuinfo", "rb") as facts:  # noqa: PTH123
            return b"AuthenticAMD" in facts.read(500)
    except OSError:
        return False


def has_bf16_products() -> bool:
    return works(
        lambda: torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    )


def _onednn_affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight.T, bias, "none", [], "")


def _onednn_agrees() -> bool:
    x = torch.arange(4.0).view(2, 2)
    return torch.equal(_onednn_affine(x, x, x[0]), x @ x + x[0])


# Tried now, since its first use may be inside a step that is being recorded.
_HAS_ONEDNN = _onednn_is_faster() and works(_onednn_agrees)


def _by_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        x.is_cpu
        and not torch.compiler.is_exporting()
        and len(x) >= 32  # With fewer rows, the time goes to reading the weights.
        and len(x) * weight.numel() >= LEAST_MULTIPLY_ADDS
        and not (x.requires_grad or weight.requires_grad or torch.is_autocast_enabled("cpu"))
        and bool(torch.backends.mkldnn.enabled)
        and _HAS_ONEDNN
    )


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Returns x @ weight + bias, for x [B, inputs], weight [inputs, outputs], bias [outputs]."""
    if _by_onednn(x, weight):
        return _onednn_affine(x, weight, bias)
    return torch.mm(x, weight) if bias is None else torch.addmm(bias, x, weight)


def store_product(left: Tensor, right: Tensor, out: Tensor) -> None:
    """Writes left @ right to `out`. oneDNN's answer needs a copy, which only a tall one repays."""
    if len(left) >= _TALL and _by_onednn(left, right):
        out.copy_(affine(left, right))
    else:
        torch.mm(left, right, out=out)


def affine_by_head(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Applies `affine` for each of K heads, and returns [K, B, outputs].

    `x` is [K, B, inputs], `weight` is [K, inputs, outputs] and `bias` is [K, 1, outputs].
    """
    if len(x) == 1:
        return affine(x[0], weight[0], bias[0, 0])[None]
    return torch.baddbmm(bias, x, weight)
