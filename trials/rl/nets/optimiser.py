"""Runs Adam over flat buffers, with the gradient's norm clipped."""

import math
from functools import cache

import torch
from torch import Tensor

from trials.rl.runtime import works

MAX_GRADIENT_NORM = 10.0
BETAS = (0.9, 0.999)
EPSILON = 1e-8


class FlatAdam:
    """Calls the kernel behind `torch.optim.Adam(fused=True)` directly, where torch has it.

    The class around it costs more than the kernel at these sizes, and importing it loads the
    compiler. Tests hold the two equal.
    """

    def __init__(
        self, weights: Tensor, max_norm: float = MAX_GRADIENT_NORM, gradient: Tensor | None = None
    ) -> None:
        self.weights, self.max_norm = weights, max_norm
        self.gradient = torch.zeros_like(weights) if gradient is None else gradient
        self.steps = weights.new_zeros(())
        self.first, self.second = torch.zeros_like(weights), torch.zeros_like(weights)
        self._apply = _fused if _has_fused(weights.device) else _plain

    def step(self, learning_rate: Tensor) -> Tensor:
        """Applies `gradient`, and returns its norm before clipping."""
        norm = torch.dot(self.gradient, self.gradient).sqrt_()
        self.steps.add_(1)
        state = (self.weights, self.gradient, self.first, self.second)
        self._apply(state, self.steps, learning_rate, (norm / self.max_norm).clamp_(min=1))
        return norm

    def tensors(self) -> dict[str, Tensor]:
        return {"steps": self.steps, "first": self.first, "second": self.second}


def _fused(state: tuple[Tensor, ...], steps: Tensor, rate: Tensor, divisor: Tensor) -> None:
    weights, gradient, first, second = state
    torch._fused_adam_(
        [weights],
        [gradient],
        [first],
        [second],
        [],
        [steps],
        lr=rate,
        beta1=BETAS[0],
        beta2=BETAS[1],
        weight_decay=0.0,
        eps=EPSILON,
        amsgrad=False,
        maximize=False,
        grad_scale=divisor,
    )


def _plain(state: tuple[Tensor, ...], steps: Tensor, rate: Tensor, divisor: Tensor) -> None:
    weights, gradient, first, second = state
    first.lerp_(gradient.div_(divisor), 1 - BETAS[0])
    second.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
    first_share, second_share = (-(steps * math.log(beta)).expm1() for beta in BETAS)
    spread = (second / second_share).sqrt_().add_(EPSILON)
    weights.addcdiv_(first, spread.mul_(first_share / rate), value=-1)


@cache
def _has_fused(device: torch.device) -> bool:
    def agrees() -> bool:
        fused, plain = (torch.linspace(0.1, 1, 16, device=device).view(4, 4) for _ in range(2))
        steps, rate, divisor = torch.linspace(1, 2, 3, device=device)
        _fused(fused.unbind(), steps, rate, divisor)
        _plain(plain.unbind(), steps, rate, divisor)
        return torch.allclose(fused[0], plain[0], rtol=1e-3)

    return works(agrees)
