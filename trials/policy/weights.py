"""Rebuilds a policy from named weights."""

from pathlib import Path

import torch
from safetensors import safe_open

from trials.agents.rainbow.network import QNetwork
from trials.contract import Params
from trials.policy.folder import POLICY_PREFIX
from trials.tasks.base import Policy, TaskShape


def read_policy(path: Path, params: Params, shape: TaskShape, width: int) -> Policy:
    """From a checkpoint or an export, which name the weights alike. It runs on the CPU."""
    network = QNetwork(params, shape, width, torch.device("cpu"))
    with safe_open(path, framework="pt") as file:
        weights = {name: file.get_tensor(POLICY_PREFIX + name) for name in network.layout.slots}
    for name, slot in network.layout.slots.items():
        if weights[name].shape != slot.shape:
            raise ValueError(f"{name} has the shape {tuple(weights[name].shape)}, not {slot.shape}")
    # One buffer, so that alignment, and with it rounding, does not depend on the file.
    flat = torch.cat([tensor.flatten() for tensor in weights.values()])
    return network.policy(network.layout.views(flat))
