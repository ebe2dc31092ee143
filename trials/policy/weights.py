"""Rebuilds a policy from named weights."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from trials.agents.catalogue import NETWORKS
from trials.contract import AgentName, FinalTest, Params
from trials.policy.folder import MANIFEST, POLICY_PREFIX, WEIGHTS, Manifest, damaged
from trials.tasks.base import Policy, TaskShape


def read_policy(
    path: Path, agent: AgentName, params: Params, shape: TaskShape, width: int
) -> Policy:
    """From a checkpoint or an export, which name the weights alike. It runs on the CPU."""
    network = NETWORKS[agent](params, shape, width, torch.device("cpu"))
    with safe_open(path, framework="pt") as file:
        weights = {name: file.get_tensor(POLICY_PREFIX + name) for name in network.layout.slots}
    for name, slot in network.layout.slots.items():
        if weights[name].shape != slot.shape:
            raise ValueError(f"{name} has the shape {tuple(weights[name].shape)}, not {slot.shape}")
    # One buffer, so that alignment, and with it rounding, does not depend on the file.
    flat = torch.cat([tensor.flatten() for tensor in weights.values()])
    return network.policy(network.layout.views(flat))


def read_exported(folder: Path, manifest: Manifest, shape: Callable[[], TaskShape]) -> Policy:
    try:
        return read_policy(
            folder / WEIGHTS, manifest.agent, manifest.params, shape(), manifest.width
        )
    except (SafetensorError, KeyError, ValueError, TypeError, ArithmeticError) as error:
        raise damaged(folder / MANIFEST, f"it does not fit {WEIGHTS} ({error})") from None


def read_finalists(examination: FinalTest, shape: TaskShape) -> list[Policy]:
    return [
        read_policy(path, examination.agent, examination.params, shape, examination.width)
        for path in examination.checkpoints
    ]
