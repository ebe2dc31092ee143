"""Saves and restores checkpoints: safetensors files in a trial's folder, by attempt and epoch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from trials.files import write_atomically
from trials.integrity import UNSEALED, sealed

FORMAT_VERSION = "1"


@dataclass(frozen=True)
class Progress:
    epoch: int = 0
    kept_rank: tuple[float, float] | None = None
    """It is the kept policy's `Goal.rank`."""


def save_checkpoint(
    folder: Path, attempt: int, progress: Progress, tensors: dict[str, Tensor]
) -> str:
    name = f"attempt-{attempt}-epoch-{progress.epoch}.safetensors"
    metadata = {"checkpoint_version": FORMAT_VERSION, "progress": json.dumps(asdict(progress))}
    # Copies: safetensors refuses views that share a buffer.
    copies = {key: tensor.to("cpu", copy=True) for key, tensor in tensors.items()}
    write_atomically(folder / name, sealed(save(copies, metadata | UNSEALED)))
    return name


@torch.no_grad()
def restore_checkpoint(path: Path, tensors: dict[str, Tensor]) -> Progress:
    """Fills `tensors` in place, so that whatever holds a view of one stays valid."""
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata()
        if (version := metadata["checkpoint_version"]) != FORMAT_VERSION:
            raise ValueError(f"{path} is a checkpoint of format {version}. Upgrade rainbow-hpo.")
        for key, tensor in tensors.items():
            tensor.copy_(file.get_tensor(key))
    progress = json.loads(metadata["progress"])
    return Progress(progress["epoch"], tuple(progress["kept_rank"]))
