"""Rebuilds a policy from named weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from trials.agents.base import Network
from trials.agents.registry import AGENTS, AgentConfig
from trials.environments import Policy, TaskShape
from trials.nets.layout import Weights
from trials.policy.folder import (
    MANIFEST,
    POLICY_PREFIX,
    WEIGHTS,
    Manifest,
    damaged,
    manifest_part,
    seed_prefix,
)

if TYPE_CHECKING:
    from trials.tasks.work import FinalTest


class Rated(Protocol):
    """Is a policy that can also say how it rates each action."""

    def __call__(self, observations: Tensor, /) -> Tensor: ...

    def ratings(self, observations: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Trained:
    """Acts as one trained network does."""

    network: Network
    weights: Weights

    @cached_property
    def _policy(self) -> Policy:
        return self.network.policy(self.weights)

    def __call__(self, observations: Tensor) -> Tensor:
        return self._policy(observations)

    def ratings(self, observations: Tensor) -> Tensor:
        return self.network.ratings(self.weights, observations)


@dataclass(frozen=True)
class _Pooled:
    seeds: Sequence[Trained]

    def __call__(self, observations: Tensor) -> Tensor:
        return self.ratings(observations).argmax(1)

    def ratings(self, observations: Tensor) -> Tensor:
        return torch.stack([seed.ratings(observations) for seed in self.seeds]).sum(0)


def together(seeds: Sequence[Trained]) -> Rated:
    """Returns the policy that takes the action which the seeds rate highest on average."""
    return seeds[0] if len(seeds) == 1 else _Pooled(seeds)


def read_policy(
    path: Path, agent: str, config: AgentConfig, shape: TaskShape, width: int, seed: int = 0
) -> Trained:
    """Loads a policy onto the CPU from a checkpoint or an export, which name the weights alike."""
    network: Network = resolve_name(AGENTS[agent].network)(
        config, shape, width, torch.device("cpu")
    )
    with safe_open(path, framework="pt") as file:
        prefix = seed_prefix(seed) + POLICY_PREFIX
        weights = {name: file.get_tensor(prefix + name) for name in network.layout.slots}
    for name, slot in network.layout.slots.items():
        if weights[name].shape != slot.shape:
            raise ValueError(f"{name} has the shape {tuple(weights[name].shape)}, not {slot.shape}")
    # One buffer, so that alignment, and with it rounding, does not depend on the file.
    flat = torch.cat([tensor.flatten() for tensor in weights.values()])
    return Trained(network, network.layout.views(flat))


def read_exported(
    folder: Path, manifest: Manifest, shape: Callable[[AgentConfig], TaskShape]
) -> Rated:
    if manifest.agent not in AGENTS:
        raise damaged(folder / MANIFEST, "agent is missing or wrong")
    config = manifest_part(folder, AGENTS[manifest.agent].config, manifest.params, "params")
    try:
        described = (folder / WEIGHTS, manifest.agent, config, shape(config), manifest.width)
        return together([read_policy(*described, seed) for seed in range(manifest.seeds or 1)])
    except (SafetensorError, KeyError, ValueError, TypeError, ArithmeticError) as error:
        raise damaged(folder / MANIFEST, f"it does not fit {WEIGHTS} ({error})") from None


def read_finalists(work: "FinalTest", shape: TaskShape) -> list[Trained]:
    return [read_policy(p, work.agent, work.config, shape, work.width) for p in work.checkpoints]
