"""Runs Adam over flat buffers in one fused kernel, with the gradient's norm clipped."""

import torch
from torch import Tensor

MAX_GRADIENT_NORM = 10.0
BETAS = (0.9, 0.999)
EPSILON = 1e-8


class FlatAdam:
    """Calls the kernel behind `torch.optim.Adam(fused=True)` directly.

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

    def step(self, learning_rate: Tensor) -> Tensor:
        """Applies `gradient`, and returns its norm before clipping."""
        norm = torch.dot(self.gradient, self.gradient).sqrt_()
        self.steps.add_(1)
        torch._fused_adam_(
            [self.weights],
            [self.gradient],
            [self.first],
            [self.second],
            [],
            [self.steps],
            lr=learning_rate,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=0.0,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
            grad_scale=(norm / self.max_norm).clamp_(min=1),
        )
        return norm

    def tensors(self) -> dict[str, Tensor]:
        return {"steps": self.steps, "first": self.first, "second": self.second}
