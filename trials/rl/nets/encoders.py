"""Encodes observations, shaped [B, size], as features, shaped [B, width]."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from trials.rl.environments import TaskShape
from trials.rl.nets.config import TOKEN_WIDTH, EncoderConfig, Kernel, kernels_for
from trials.rl.nets.layers import (
    NORMALISATIONS,
    Layout,
    Linear,
    SpectralLinear,
    Weights,
    relu_backward,
)

# With fewer multiply-adds, as in acting, a product of the patches is done before oneDNN has begun.
_LEAST_FOR_ONEDNN = 1_000_000


class _Convolution:
    """Applies a convolution and a ReLU to maps shaped [B, height, width, channels].

    Kernels keep their channels last too, which both oneDNN and cuDNN take as is.
    """

    def __init__(self, layout: Layout, name: str, kernel: Kernel) -> None:
        self._stride, self._filters = [kernel.stride] * 2, kernel.filters
        self._few = _LEAST_FOR_ONEDNN // kernel.multiply_adds
        shape = (kernel.filters, kernel.size, kernel.size, kernel.channels)
        spread = (kernel.size**2 * kernel.channels) ** -0.5
        self.weight = layout.add(f"{name}.weight", *shape, spread=spread)
        self.bias = layout.add(f"{name}.bias", kernel.filters, spread=spread)

    def __call__(self, weights: Weights, maps: Tensor) -> Tensor:
        kernels, bias = weights[self.weight], weights[self.bias]
        if maps.is_cpu and not torch.compiler.is_exporting() and len(maps) <= self._few:
            size, stride = kernels.shape[1], self._stride[0]
            patches = maps.unfold(1, size, stride).unfold(2, size, stride).movedim(3, 5)
            found = torch.addmm(bias, patches.flatten(3).flatten(0, 2), kernels.flatten(1).T)
            return found.relu_().view(*patches.shape[:3], -1)
        return _last(functional.conv2d(_first(maps), _first(kernels), bias, self._stride).relu_())

    def backward(
        self, weights: Weights, gradients: Weights, maps: Tensor, gradient: Tensor, *, onward: bool
    ) -> Tensor:
        """Stores the weights' gradients. If `onward`, it returns that of `maps`."""
        to_maps, to_kernels, to_bias = torch.ops.aten.convolution_backward(
            *(_first(gradient), _first(maps.float()), _first(weights[self.weight])),
            *([self._filters], self._stride, [0, 0], [1, 1], False, [0, 0], 1),
            [onward, True, True],
        )
        gradients[self.weight].copy_(_last(to_kernels))
        gradients[self.bias].copy_(to_bias)
        return _last(to_maps) if onward else gradient


def _first(maps: Tensor) -> Tensor:
    return maps.permute(0, 3, 1, 2)


def _last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


class Convolutions:
    """Replaces an observation's pixels by their features, and passes the rest of it on."""

    def __init__(self, layout: Layout, name: str, image: tuple[int, int, int], inputs: int) -> None:
        kernels = kernels_for(image)
        self._layers = [_Convolution(layout, f"{name}.{at}", k) for at, k in enumerate(kernels)]
        self._image, self._pixels = image, image[0] * image[1] * image[2]
        self._features = kernels[-1].outputs
        self.outputs = self._features + inputs - self._pixels

    def traced(
        self, weights: Weights, observations: Tensor
    ) -> tuple[Tensor, Callable[[Weights, Tensor], None]]:
        """Returns the outputs, and a function that turns their gradient into the weights'."""
        maps = [observations[:, : self._pixels].unflatten(1, self._image).contiguous()]
        for layer in self._layers:
            maps.append(layer(weights, maps[-1]))

        def backward(gradients: Weights, gradient: Tensor) -> None:
            gradient = gradient[:, : self._features].reshape(maps[-1].shape)
            for at, layer in reversed(list(enumerate(self._layers))):
                gradient = relu_backward(gradient, maps[at + 1])
                gradient = layer.backward(weights, gradients, maps[at], gradient, onward=at > 0)

        features, rest = maps[-1].flatten(1), observations[:, self._pixels :]
        return torch.cat([features, rest], dim=1) if rest.shape[1] else features, backward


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
