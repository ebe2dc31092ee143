"""Rebuilds a policy from named weights."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from trials.rl.agents.base import Network
from trials.rl.agents.registry import AGENTS, AgentConfig
from trials.rl.environments import Policy, TaskShape
from trials.rl.export.folder import (
    MANIFEST,
    POLICY_PREFIX,
    WEIGHTS,
    Manifest,
    damaged,
    manifest_part,
    seed_prefix,
)
from trials.rl.nets.layers import Weights

if TYPE_CHECKING:
    from trials.rl.work import FinalTest

_OPSET = 18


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


class _Acting(torch.nn.Module):
    def __init__(self, act: Callable[..., Tensor]) -> None:
        super().__init__()
        self._act = act

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self._act(*inputs)


def write_graph(act: Callable[..., Tensor], examples: Mapping[str, Tensor], path: Path) -> None:
    """Writes `act`, whose named inputs are like `examples` but may have any number of rows."""
    rows, log = torch.export.Dim("batch"), logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # It names each library that it does not need and cannot find.
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                _Acting(act).eval(),
                (list(examples.values()),),
                input_names=list(examples),
                output_names=["action"],
                dynamic_shapes=([{0: rows}] * len(examples),),
                opset_version=_OPSET,
                verbose=False,
            )
    finally:
        log.setLevel(level)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # These hold stack traces, with this machine's paths.
    program.save(path, external_data=False)
