"""Rebuilds a policy from named weights."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import torch
from safetensors import SafetensorError, safe_open

from trials.agents.base import Network
from trials.agents.registry import AGENTS, AgentConfig
from trials.environments import Policy, TaskShape
from trials.policy.folder import MANIFEST, POLICY_PREFIX, WEIGHTS, Manifest, damaged, manifest_part

if TYPE_CHECKING:
    from trials.tasks.work import FinalTest


def read_policy(
    path: Path, agent: str, config: AgentConfig, shape: TaskShape, width: int
) -> Policy:
    """Loads a policy onto the CPU from a checkpoint or an export, which name the weights alike."""
    network: Network = resolve_name(AGENTS[agent].network)(
        config, shape, width, torch.device("cpu")
    )
    with safe_open(path, framework="pt") as file:
        weights = {name: file.get_tensor(POLICY_PREFIX + name) for name in network.layout.slots}
    for name, slot in network.layout.slots.items():
        if weights[name].shape != slot.shape:
            raise ValueError(f"{name} has the shape {tuple(weights[name].shape)}, not {slot.shape}")
    # One buffer, so that alignment, and with it rounding, does not depend on the file.
    flat = torch.cat([tensor.flatten() for tensor in weights.values()])
    return network.policy(network.layout.views(flat))


def read_exported(
    folder: Path, manifest: Manifest, shape: Callable[[AgentConfig], TaskShape]
) -> Policy:
    if manifest.agent not in AGENTS:
        raise damaged(folder / MANIFEST, "agent is missing or wrong")
    config = manifest_part(folder, AGENTS[manifest.agent].config, manifest.params, "params")
    try:
        return read_policy(folder / WEIGHTS, manifest.agent, config, shape(config), manifest.width)
    except (SafetensorError, KeyError, ValueError, TypeError, ArithmeticError) as error:
        raise damaged(folder / MANIFEST, f"it does not fit {WEIGHTS} ({error})") from None


def read_finalists(work: "FinalTest", shape: TaskShape) -> list[Policy]:
    return [read_policy(p, work.agent, work.config, shape, work.width) for p in work.checkpoints]
