"""Does in torch what `States` and `Actions` do in NumPy, so that an ONNX graph can hold it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trials.tasks.gym.actions import scaling
from trials.tasks.gym.observations import CLIP
from trials.tasks.gym.terms import MASK, GymTerms, Part, Picture

_EXAMPLE_ROWS = 3


def example_inputs(terms: GymTerms) -> dict[str, Tensor]:
    """Names the graph's inputs: the pictures, then the other parts, and then the mask."""
    pieces: list[Picture | Part] = [*(terms.image.pictures if terms.image else ()), *terms.parts]
    examples = {".".join(["observation", *map(str, p.path)]): _example(p) for p in pieces}
    return examples | ({MASK: torch.ones(_EXAMPLE_ROWS, terms.actions)} if terms.mask else {})


def _example(piece: Picture | Part) -> Tensor:
    if isinstance(piece, Picture):
        return torch.zeros(_EXAMPLE_ROWS, *piece.shape)
    if piece.counts:
        return torch.zeros(_EXAMPLE_ROWS, len(piece.counts), dtype=torch.int64)
    return torch.zeros(_EXAMPLE_ROWS, piece.size)


def traced_inputs(terms: GymTerms, given: Sequence[Tensor]) -> Tensor:
    columns, values = [], iter(given)
    if image := terms.image:
        layers = [_bytes(picture, next(values)) for picture in image.pictures]
        columns.append(torch.cat(layers, dim=3).flatten(1) / image.brightest)
    if terms.parts:
        parts = [_one_hot(p, next(values)) if p.counts else next(values) for p in terms.parts]
        rows = (torch.cat(parts, dim=1) - torch.tensor(terms.centre)) / torch.tensor(terms.scale)
        excess = (rows.abs() - CLIP).clamp(min=0).log1p()
        columns.append(rows.clamp(-CLIP, CLIP) + rows.sign() * excess)
    return torch.cat([*columns, *((mask > 0).float() for mask in values)], dim=1)


def _bytes(picture: Picture, values: Tensor) -> Tensor:
    axis = picture.rows_axis
    pixels = values.unsqueeze(-1).movedim((axis + 1, axis + 2), (1, 2)).flatten(3)
    return ((pixels - torch.tensor(picture.low)) * torch.tensor(picture.gain)).round().clamp(0, 255)


def _one_hot(part: Part, values: Tensor) -> Tensor:
    spans = [range(start, start + n) for start, n in zip(part.starts, part.counts, strict=True)]
    owners = torch.tensor([place for place, span in enumerate(spans) for _ in span])
    return (values[:, owners] == torch.tensor([value for span in spans for value in span])).float()


def traced_actions(terms: GymTerms, outputs: Tensor) -> Tensor:
    if not (vector := terms.vector):
        return outputs + terms.first_action
    centre, radius = map(torch.from_numpy, scaling(vector))
    values = (centre + radius * outputs).clamp(torch.tensor(vector.low), torch.tensor(vector.high))
    values = values if vector.dtype.startswith("float") else values.round().long()
    return values.reshape(-1, *vector.shape)
