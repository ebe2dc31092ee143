"""Fits curiosity's forward model to a batch, forward and backward in one pass over the samples.

In the shapes, D counts an observation's numbers and H the hidden units.
"""

import numpy as np

from trials.rl.kernels.kernel import ONE, ZERO, AnyMatrix, Indices, Matrix, Vector, kernel


@kernel
def fit_forward_model(
    seen: AnyMatrix,
    action: Indices,
    next_seen: AnyMatrix,
    first: Matrix,
    first_bias: Vector,
    embedding: Matrix,
    last: Matrix,
    last_bias: Vector,
    of_first: Matrix,
    of_first_bias: Vector,
    of_embedding: Matrix,
    of_last: Matrix,
    of_last_bias: Vector,
    errors: Vector,
) -> None:
    """Writes each sample's mean squared error, and the gradients of their mean.

    `first` is [D, H] and `last` is [H, D].
    """
    size, units = first.shape
    rows, of_rows = last.T.copy(), np.zeros_like(first)  # So that every loop runs along H.
    hidden, slope = np.empty(units, np.float32), np.empty(units, np.float32)
    of_first[:], of_first_bias[:], of_embedding[:], of_last_bias[:] = 0, 0, 0, 0
    scale = np.float32(2 / next_seen.size)
    for sample in range(len(seen)):
        chosen, squares = action[sample], ZERO
        for at in range(units):
            hidden[at], slope[at] = first_bias[at] + embedding[chosen, at], ZERO
        for part in range(size):
            given = seen[sample, part]
            for at in range(units):
                hidden[at] += given * first[part, at]
        for at in range(units):
            value = hidden[at]
            hidden[at] = ZERO if value < 0 else value
        for part in range(size):
            miss = last_bias[part] - next_seen[sample, part]
            for at in range(units):
                miss += hidden[at] * rows[part, at]
            squares, miss = squares + miss * miss, miss * scale
            of_last_bias[part] += miss
            for at in range(units):
                of_rows[part, at] += miss * hidden[at]
                slope[at] += miss * rows[part, at]
        errors[sample] = squares / np.float32(size)
        for at in range(units):
            value = slope[at]
            slope[at] = kept = ZERO if hidden[at] <= 0 else value
            of_embedding[chosen, at] += kept
        for part in range(size):
            given = seen[sample, part]
            for at in range(units):
                of_first[part, at] += given * slope[at]
    for row in range(len(embedding)):
        for at in range(units):
            of_first_bias[at] += of_embedding[row, at]
    for at in range(units):
        for part in range(size):
            of_last[at, part] = of_rows[part, at]


@kernel
def scale_errors(
    errors: Vector, steps: Vector, least_pull: float, weight: float, usual: Vector
) -> None:
    """Moves the `usual` error toward the batch's, and turns the errors into rewards."""
    mean = errors.sum() / np.float32(len(errors))
    usual[0] += max(ONE / steps[0], least_pull) * (mean - usual[0])
    errors *= weight / (usual[0] + np.float32(1e-8))
