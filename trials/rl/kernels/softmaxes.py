"""Takes the two large softmaxes of an update, whose results only choose the next action.

Both run along the samples, which vectorise whatever the count of atoms or actions.
"""

import numpy as np
import torch
from torch import Generator, Tensor

from trials.rl.kernels.kernel import (
    ONE,
    ZERO,
    AnyCube,
    AnyMatrix,
    Cube,
    IndexMatrix,
    Matrix,
    Vector,
    helper,
    kernel,
)

_HALF, _THIRD, _QUARTER = np.float32(1 / 2), np.float32(1 / 3), np.float32(1 / 4)
_STEP, _LOWEST = np.float32(1 / 64), np.float32(-30)


@helper
def _exp(x: np.float32) -> np.float32:
    """Takes an `x` of at most 0. Unlike the library's, it vectorises. Its error is under 1e-5."""
    step = x * _STEP
    power = ONE + step * (ONE + step * _HALF * (ONE + step * _THIRD * (ONE + step * _QUARTER)))
    for _ in range(6):
        power *= power
    return ZERO if x < _LOWEST else power


@kernel
def _expected(logits: Cube, bias: Matrix, value: AnyMatrix, support: Vector, out: Matrix) -> None:
    actions, atoms, samples = logits.shape
    shared = np.zeros((atoms, samples), np.float32)
    peak, mass = np.empty(samples, np.float32), np.empty(samples, np.float32)
    for atom in range(atoms if len(value) else 0):
        total, shift = shared[atom], ZERO
        for action in range(actions):
            shift += bias[action, atom]
            for at in range(samples):
                total[at] += logits[action, atom, at]
        for at in range(samples):
            total[at] = value[at, atom] - (total[at] + shift) / np.float32(actions)
    for action in range(actions):
        moment = out[action]
        peak[:], mass[:], moment[:] = -np.inf, 0, 0
        for atom in range(atoms):
            line, common, shift = logits[action, atom], shared[atom], bias[action, atom]
            for at in range(samples):
                line[at] = logit = line[at] + common[at] + shift
                highest = peak[at]
                peak[at] = logit if logit > highest else highest
        for atom in range(atoms):
            line, place = logits[action, atom], support[atom]
            for at in range(samples):
                weight = _exp(line[at] - peak[at])
                mass[at] += weight
                moment[at] += weight * place
        for at in range(samples):
            moment[at] /= mass[at]


def expected_values(
    logits: Tensor, bias: Tensor, value: Tensor, support: Tensor, out: Tensor
) -> None:
    """Writes the means of one C51 head's distributions to `out` [A, B].

    It overwrites `logits` [A, N, B], which lack their `bias` [A, N]. With a dueling `value` [B, N],
    they are centred and added to it; without one, `value` has no rows.
    """
    _expected(logits, bias, value, support, out)


@kernel
def _draw(
    values: AnyCube, temperature: float, draws: Cube, actions: IndexMatrix, bonus: Matrix
) -> None:
    heads, samples, count = values.shape
    chances, room = np.empty((count, samples), np.float32), np.empty((3, samples), np.float32)
    peak, mass, moment = room[0], room[1], room[2]
    for head in range(heads):
        peak[:], mass[:], moment[:] = -np.inf, 0, 0
        for action in range(count):
            for at in range(samples):
                chances[action, at] = value = values[head, at, action]
                peak[at] = max(peak[at], value)
        for action in range(count):
            line = chances[action]
            for at in range(samples):
                logit = (line[at] - peak[at]) / temperature
                weight = _exp(logit)
                moment[at] += weight * logit
                line[at] = mass[at] = mass[at] + weight
        for at in range(samples):
            point, chosen = draws[head, at, 0] * mass[at], 0
            for action in range(count - 1):
                # Rounding must not carry a draw past the last action that has a chance.
                chosen += (chances[action, at] <= point) & (chances[action, at] < mass[at])
            actions[head, at] = chosen
            bonus[head, at] = temperature * (np.log(mass[at]) - moment[at] / mass[at])


def soft_choice(values: Tensor, temperature: float, generator: Generator) -> tuple[Tensor, Tensor]:
    """Draws from softmax(`values` / `temperature`), and gives the temperature times its entropy."""
    shape = values.shape[:2]
    actions, bonus = torch.empty(shape, dtype=torch.long), torch.empty(shape)
    _draw(values, temperature, torch.empty(*shape, 1).uniform_(generator=generator), actions, bonus)
    return actions, bonus
