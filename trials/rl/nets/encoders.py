"""Encodes observations, shaped [B, size], as features, shaped [B, width]."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from trials.rl.environments import TaskShape
from trials.rl.nets.config import TOKEN_WIDTH, EncoderConfig
from trials.rl.nets.convolutions import Convolutions
from trials.rl.nets.layers import (
    NORMALISATIONS,
    Layout,
    Linear,
    SpectralLinear,
    Weights,
    relu_backward,
)

Traced = tuple[Tensor, Callable[[Weights, Tensor], None]]
Onward = Callable[[Weights, Tensor], None] | None


class MlpEncoder:
    def __init__(
        self,
        layout: Layout,
        config: EncoderConfig,
        name: str,
        *,
        inputs: int,
        sequence: int,
        width: int,
    ) -> None:
        norm = NORMALISATIONS[config.norm_type]
        last = SpectralLinear if config.spectral_norm else Linear
        self._prefix, self._width = f"{name}.", width
        self.first = Linear(layout, f"{name}.first", inputs, width)
        self.first_norm = norm(layout, f"{name}.first_norm", width)
        self.last = last(layout, f"{name}.last", width, width)
        self.last_norm = norm(layout, f"{name}.last_norm", width)

    def __call__(self, weights: Weights, observations: Tensor) -> Tensor:
        return self._last(weights, self._first(weights, observations))

    def traced(self, weights: Weights, observations: Tensor, onward: Onward = None) -> Traced:
        """Returns the features, and a function that turns their gradient into the weights'.

        That function hands the observations' gradient to `onward`, if there is one.
        """
        names = [name for name in weights if name.startswith(self._prefix)]
        with torch.inference_mode(False):
            leaves = {name: weights[name].detach().requires_grad_() for name in names}
            inputs = observations.clone().requires_grad_(onward is not None)
            features = self(leaves, inputs)

        @torch.inference_mode(False)
        def backward(gradients: Weights, gradient: Tensor) -> None:
            gradient = gradient.to(features.dtype, copy=True)
            wanted = [*leaves.values(), *[inputs] * inputs.requires_grad]
            found = torch.autograd.grad(features, wanted, gradient, materialize_grads=True)
            for name, own in zip(names, found, strict=False):
                gradients[name].copy_(own)
            if onward:
                onward(gradients, found[-1].float())

        return features.detach(), backward

    def after_update(self, weights: Weights, rate: Tensor, lasso: float) -> None:
        """Takes a proximal step of the group lasso on the inputs, and refreshes the last layer.

        `rate` is the learning rate, and `lasso` is the penalty's strength.
        """
        if lasso:
            rows = weights[self.first.weight]
            pull = rate / (rows * rows).sum(1, keepdim=True).sqrt_()
            rows.div_(pull.mul_(lasso * self._width**0.5).add_(1))
        self.last.after_update(weights)

    def _first(self, weights: Weights, x: Tensor) -> Tensor:
        return self.first_norm(weights, self.first(weights, x)).relu_()

    def _last(self, weights: Weights, x: Tensor) -> Tensor:
        return self.last_norm(weights, self.last(weights, x)).relu_()


class PlainEncoder(MlpEncoder):
    """Serves as the default encoder.

    It has no normalisation, so its backward pass is written out.
    """

    def traced(self, weights: Weights, observations: Tensor, onward: Onward = None) -> Traced:
        hidden = self._first(weights, observations)
        features = self._last(weights, hidden)

        def backward(gradients: Weights, gradient: Tensor) -> None:
            gradient = relu_backward(gradient, features)
            self.last.store_gradients(gradients, hidden, gradient)
            gradient = relu_backward(self.last.input_gradient(weights, gradient), hidden)
            self.first.store_gradients(gradients, observations, gradient)
            if onward:
                onward(gradients, self.first.input_gradient(weights, gradient))

        return features, backward


class ResidualEncoder(MlpEncoder):
    def __call__(self, weights: Weights, observations: Tensor) -> Tensor:
        hidden = self._first(weights, observations)
        return hidden + self._last(weights, hidden)


class AttentionEncoder(MlpEncoder):
    """Applies self-attention to an observation's sequence, and appends the summary to the input."""

    def __init__(
        self,
        layout: Layout,
        config: EncoderConfig,
        name: str,
        *,
        inputs: int,
        sequence: int,
        width: int,
    ) -> None:
        self._sequence = sequence
        self._embedding = layout.add(f"{name}.embedding", TOKEN_WIDTH, spread=1.0)
        self._places = layout.add(f"{name}.places", sequence, TOKEN_WIDTH, spread=1.0)
        self._project = Linear(layout, f"{name}.attention", TOKEN_WIDTH, 3 * TOKEN_WIDTH)
        super().__init__(
            layout, config, name, inputs=inputs + TOKEN_WIDTH, sequence=sequence, width=width
        )

    def __call__(self, weights: Weights, observations: Tensor) -> Tensor:
        entries = observations[:, : self._sequence, None]
        tokens = torch.addcmul(weights[self._places], entries, weights[self._embedding])
        projected = self._project(weights, tokens.flatten(0, 1))
        query, key, value = projected.view(tokens.shape[0], self._sequence, -1).chunk(3, dim=2)
        # Keys run along the middle axis: a softmax over a short last axis is several times slower.
        attention = (torch.bmm(key, query.mT) * TOKEN_WIDTH**-0.5).softmax(1)
        summary = (attention.mean(2, keepdim=True) * value).sum(1)
        return super().__call__(weights, torch.cat([observations, summary], dim=1))


class ImageEncoder:
    """Puts convolutions before another encoder."""

    def __init__(self, convolutions: Convolutions, encoder: MlpEncoder) -> None:
        self._convolutions, self._encoder = convolutions, encoder
        self.after_update = encoder.after_update

    def __call__(self, weights: Weights, observations: Tensor) -> Tensor:
        return self._encoder(weights, self._convolutions.traced(weights, observations)[0])

    def traced(self, weights: Weights, observations: Tensor) -> Traced:
        return self._encoder.traced(weights, *self._convolutions.traced(weights, observations))


ENCODERS: Mapping[str, type[MlpEncoder]] = {
    "plain": PlainEncoder,
    "mlp": MlpEncoder,
    "residual": ResidualEncoder,
    "attention": AttentionEncoder,
}


def make_encoder(
    layout: Layout,
    config: EncoderConfig,
    name: str,
    shape: TaskShape,
    width: int,
    classes: Mapping[str, type[MlpEncoder]] = ENCODERS,
) -> MlpEncoder | ImageEncoder:
    inputs = shape.observation_size
    convolutions = shape.image and Convolutions(layout, f"{name}_image", shape.image, inputs)
    inputs = convolutions.outputs if convolutions else inputs
    sequence = min(shape.sequence_length, inputs)
    plain = config.encoder == "mlp" and config.norm_type == "none" and not config.spectral_norm
    encoder = classes["plain" if plain else config.encoder](
        layout, config, name, inputs=inputs, sequence=sequence, width=width
    )
    return ImageEncoder(convolutions, encoder) if convolutions else encoder
