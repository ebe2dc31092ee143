"""Does in torch what `observations.Inputs` does in NumPy, so that an ONNX graph can hold it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trials.tasks.gym.observations import CLIP
from trials.tasks.gym.terms import GymTerms, Part

_EXAMPLE_ROWS = 3


def example_inputs(parts: Sequence[Part]) -> dict[str, Tensor]:
    return {
        ".".join(["observation", *map(str, part.path)]): (
            torch.zeros(_EXAMPLE_ROWS, len(part.counts), dtype=torch.int64)
            if part.counts
            else torch.zeros(_EXAMPLE_ROWS, part.size)
        )
        for part in parts
    }


def traced_inputs(terms: GymTerms, given: Sequence[Tensor]) -> Tensor:
    columns = [_one_hot(p, v) if p.counts else v for p, v in zip(terms.parts, given, strict=True)]
    rows = (torch.cat(columns, dim=1) - torch.tensor(terms.centre)) / torch.tensor(terms.scale)
    return rows.clamp(-CLIP, CLIP) + rows.sign() * (rows.abs() - CLIP).clamp(min=0).log1p()


def _one_hot(part: Part, values: Tensor) -> Tensor:
    spans = [range(start, start + n) for start, n in zip(part.starts, part.counts, strict=True)]
    owners = torch.tensor([place for place, span in enumerate(spans) for _ in span])
    return (values[:, owners] == torch.tensor([value for span in spans for value in span])).float()
