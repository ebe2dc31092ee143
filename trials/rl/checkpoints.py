"""Writes and reads a built-in agent's checkpoint: its policy, and all that resuming needs."""

from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from trials.common.contract import Message
from trials.common.files import NO_CHECKSUM, with_checksum, write_atomically
from trials.rl.export.folder import POLICY_PREFIX
from trials.rl.nets.layers import Layout
from trials.rl.shortlist import Shortlist, Standing

FORMAT_VERSION = "1"


class _Progress(Message):
    epoch: int
    kept_rank: tuple[float, float]
    shortlist: tuple[Standing, ...] = ()
    """It is left empty where the policy, with a whole score, is all that it holds."""


def _named(layout: Layout, shortlist: Shortlist) -> dict[str, Tensor]:
    """The leader is the policy, whose weights are named as they are in an export."""
    leader, *others = (weights for _, weights in shortlist.entries)
    named = {POLICY_PREFIX + name: view for name, view in layout.views(leader).items()}
    return named | {f"shortlist.{place}": weights for place, weights in enumerate(others)}


def save_checkpoint(
    path: Path, epoch: int, layout: Layout, shortlist: Shortlist, state: dict[str, Tensor]
) -> None:
    standings = tuple(each for each, _ in shortlist.entries)
    listed = standings if standings[0].sampled else ()
    progress = _Progress(epoch=epoch, kept_rank=standings[0].rank, shortlist=listed)
    metadata = {"checkpoint_version": FORMAT_VERSION, "progress": progress.model_dump_json()}
    # Copies: safetensors refuses views that share a buffer.
    tensors = _named(layout, shortlist) | state
    copies = {key: tensor.to("cpu", copy=True) for key, tensor in tensors.items()}
    write_atomically(path, with_checksum(save(copies, metadata | NO_CHECKSUM)))


@torch.no_grad()
def restore_checkpoint(
    path: Path, layout: Layout, shortlist: Shortlist, state: dict[str, Tensor]
) -> int:
    """Returns its epoch. It fills `state` in place, so that any view of a tensor stays valid."""
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata()
        if (version := metadata["checkpoint_version"]) != FORMAT_VERSION:
            raise ValueError(f"{path} is a checkpoint of format {version}. Upgrade rainbow-hpo.")
        progress = _Progress.model_validate_json(metadata["progress"])
        standings = progress.shortlist or [Standing(rank=progress.kept_rank)]
        shortlist.entries = [(each, torch.zeros(layout.size)) for each in standings]
        for key, tensor in (_named(layout, shortlist) | state).items():
            tensor.copy_(file.get_tensor(key))
    return progress.epoch
