"""Runs the attention encoder without autograd.

A token is its place plus its entry times one embedding, so its query, key and value are too.
In the shapes, S counts the places, and D is a token's width.
"""

import numpy as np
import torch
from torch import Tensor

from trials.rl.kernels.encoders import CompiledEncoder
from trials.rl.kernels.kernel import ZERO, AnyMatrix, Cube, Matrix, helper, kernel
from trials.rl.nets.config import TOKEN_WIDTH as D
from trials.rl.nets.encoders import AttentionEncoder, Onward, Traced
from trials.rl.nets.layers import Weights

_SCALE = np.float32(D**-0.5)


@helper
def _project(entries: AnyMatrix, sample: int, basis: Matrix, tokens: Matrix) -> None:
    for place in range(len(tokens)):
        for at in range(3 * D):
            tokens[place, at] = basis[place + 1, at] + entries[sample, place] * basis[0, at]


@kernel
def _attend(seen: AnyMatrix, basis: Matrix, attention: Cube, out: Matrix) -> None:
    """Writes each row that was `seen`, and then its summary. `basis` is [1 + S, 3 D]."""
    places, size = len(basis) - 1, seen.shape[1]
    tokens = np.empty((places, 3 * D), np.float32)
    for sample in range(len(seen)):
        _project(seen, sample, basis, tokens)
        for at in range(size):
            out[sample, at] = seen[sample, at]
        summary = out[sample, size:]
        summary[:] = 0
        for query in range(places):
            shares, peak, total = attention[sample, query], np.float32(-np.inf), ZERO
            for key in range(places):
                match = ZERO
                for at in range(D):
                    match += tokens[query, at] * tokens[key, D + at]
                shares[key], peak = match, max(peak, match)
            for key in range(places):
                shares[key] = np.exp((shares[key] - peak) * _SCALE)
                total += shares[key]
            for key in range(places):
                shares[key] /= total
                share = shares[key] / np.float32(places)
                for at in range(D):
                    summary[at] += share * tokens[key, 2 * D + at]


@kernel
def _through_attention(
    seen: AnyMatrix, basis: Matrix, attention: Cube, slope: Matrix, of_basis: Matrix
) -> None:
    """Takes the `slope` of what `_attend` wrote, and adds to it the entries' own."""
    places, size = len(basis) - 1, seen.shape[1]
    tokens, slopes = np.empty((places, 3 * D), np.float32), np.empty((places, 3 * D), np.float32)
    worth, of_summary = np.empty(places, np.float32), np.empty(D, np.float32)
    of_basis[:] = 0
    for sample in range(len(seen)):
        _project(seen, sample, basis, tokens)
        slopes[:], worth[:] = 0, 0
        for at in range(D):
            of_summary[at] = slope[sample, size + at] / np.float32(places)
        for key in range(places):
            for at in range(D):
                worth[key] += of_summary[at] * tokens[key, 2 * D + at]
        for query in range(places):
            shares, mean = attention[sample, query], ZERO
            for key in range(places):
                mean += shares[key] * worth[key]
            for key in range(places):
                share = shares[key]
                of_match = share * (worth[key] - mean) * _SCALE
                for at in range(D):
                    slopes[query, at] += of_match * tokens[key, D + at]
                for at in range(D):
                    slopes[key, D + at] += of_match * tokens[query, at]
                for at in range(D):
                    slopes[key, 2 * D + at] += share * of_summary[at]
        for place in range(places):
            entry, of_entry = seen[sample, place], ZERO
            for at in range(3 * D):
                of_basis[0, at] += entry * slopes[place, at]
                of_entry += basis[0, at] * slopes[place, at]
            for at in range(3 * D):
                of_basis[place + 1, at] += slopes[place, at]
            slope[sample, place] += of_entry


class CompiledAttentionEncoder(CompiledEncoder, AttentionEncoder):
    def traced(self, weights: Weights, observations: Tensor, onward: Onward = None) -> Traced:
        project, (samples, size) = self._project, observations.shape
        tokens = torch.cat([weights[self._embedding][None], weights[self._places]])
        basis = tokens @ weights[project.weight]
        basis[1:].add_(weights[project.bias])
        attention = torch.empty(samples, self._sequence, self._sequence)
        _attend(observations, basis, attention, inputs := torch.empty(samples, size + D))

        def backward(gradients: Weights, slope: Tensor) -> None:
            _through_attention(
                observations, basis, attention, slope, of_basis := torch.empty_like(basis)
            )
            torch.mm(tokens.T, of_basis, out=gradients[project.weight])
            torch.sum(of_basis[1:], 0, out=gradients[project.bias])
            of_tokens = project.input_gradient(weights, of_basis)
            gradients[self._embedding].copy_(of_tokens[0])
            gradients[self._places].copy_(of_tokens[1:])
            if onward:
                onward(gradients, slope[:, :size].contiguous())

        return super().traced(weights, inputs, backward)
