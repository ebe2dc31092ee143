"""Assembles Rainbow from compiled parts, for the CPU. Its checkpoints are the plain agent's.

Run it as a module to fill Numba's cache, which the first trial would otherwise have to do.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from trials.common.contract import Training
from trials.rl.agents.rainbow.agent import Rainbow
from trials.rl.agents.rainbow.exploration import Curiosity
from trials.rl.agents.rainbow.network import QNetwork
from trials.rl.agents.rainbow.space import RainbowConfig
from trials.rl.environments import Environments
from trials.rl.kernels import replay, value_heads
from trials.rl.kernels.attention import CompiledAttentionEncoder
from trials.rl.kernels.curiosity import fit_forward_model, scale_errors
from trials.rl.kernels.descent import FusedDescent, adam_step
from trials.rl.kernels.encoders import CompiledEncoder, CompiledResidualEncoder
from trials.rl.kernels.kernel import AnyMatrix, Cube, Matrix, Vector, compile_imported, kernel
from trials.rl.kernels.streams import CompiledActionStream, CompiledStream
from trials.rl.nets.products import has_bf16_products
from trials.rl.nets.value_heads import Fit


@kernel
def _weigh(
    losses: Matrix, gradient: Cube, head_mask: AnyMatrix, importance: Vector, loss: Vector
) -> None:
    total = np.float32(0)
    for head in range(losses.shape[0]):
        for sample in range(losses.shape[1]):
            share = head_mask[sample, head] * importance[sample] / np.float32(losses.size)
            total += share * losses[head, sample]
            for at in range(gradient.shape[2]):
                gradient[head, sample, at] *= share
    loss[0] = total


class CompiledNetwork(QNetwork):
    value_heads: ClassVar = {
        "scalar": value_heads.CompiledScalarHead,
        "c51": value_heads.CompiledCategoricalHead,
        "qr": value_heads.CompiledQuantileHead,
    }
    encoders: ClassVar = {
        "plain": CompiledEncoder,
        "mlp": CompiledEncoder,
        "residual": CompiledResidualEncoder,
        "attention": CompiledAttentionEncoder,
    }
    action_stream, value_stream = CompiledActionStream, CompiledStream


class CompiledCuriosity(Curiosity):
    def reward(self, *, seen: Tensor, action: Tensor, next_seen: Tensor, rate: Tensor) -> Tensor:
        model, errors = (*self._weights.values(), *self._gradients.values()), torch.empty(len(seen))
        fit_forward_model(seen, action, next_seen, *model, errors)
        adam_step(self._optimiser, rate)
        scale_errors(
            errors, self._optimiser.steps, self.least_pull, self._weight, self._usual_error
        )
        return errors


class CompiledRainbow(Rainbow):
    curiosity = CompiledCuriosity
    uniform_sampler = replay.CompiledUniformSampler
    prioritised_sampler, horizons = replay.CompiledPrioritisedSampler, replay.CompiledHorizons

    def __init__(
        self, config: RainbowConfig, training: Training, envs: Environments, seed: int
    ) -> None:
        super().__init__(config, training, envs, seed)
        # Scoring keeps the plain network, so that it is the exported policy's to the last bit.
        self._learner = CompiledNetwork(config, envs.shape, training.width, envs.state.device)
        if isinstance(head := self._learner.head, value_heads.CompiledCategoricalHead):
            head.ranks_in_bf16 = training.precision == "auto" and has_bf16_products()
        self._descent = FusedDescent(
            self._optimiser,
            target=self._target_flat,
            in_use=self._exploration.in_use,
            encoder_size=self.network.encoder_size,
            noise=self._exploration.noise,
            tau=self._update_target.tau,
            period=self._update_target.period,
        )

    def _weigh(self, fit: Fit, head_mask: Tensor, importance: Tensor) -> Tensor:
        _weigh(fit.loss, fit.gradient, head_mask, importance, loss := torch.empty(()))
        return loss

    def _descend(self) -> Tensor:
        rate = self._schedule.learning_rate
        norm = self._descent.step(rate, self.generator)
        self._learner.encoder.after_update(self._mean, rate, self._envs.shape.input_lasso)
        self._descent.settle_encoder()
        self._schedule.advance(self._optimiser.steps)
        return norm


if __name__ == "__main__":
    compile_imported()
