"""Compares training on a device with training on the CPU, for `benchmarks.gpu`."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from benchmarks.common import planned
from trials.rl.agents.rainbow import building
from trials.rl.runtime import tune_process
from trials.rl.training import Trainer
from trials.selfcheck import STRETCHES, difference

_SHORT_ROLLOUT = {"rollout_steps": 4}
CHECKED: dict[str, dict[str, Any]] = {
    "rainbow": {},
    "rainbow, c51": {"space": {"value_head": "c51", "norm_type": "layer", "batch_size": 32}},
    "rainbow, qr": {
        "space": {
            "value_head": "qr",
            "use_ensemble": True,
            "encoder": "attention",
            "batch_size": 32,
        }
    },
    "rainbow on a basket": {"task": {"kind": "market", "dataset": "planted-basket"}},
    "ppo": {"agent": "ppo", "space": _SHORT_ROLLOUT | {"batch_size": 32}},
    "impala": {"agent": "impala", "space": _SHORT_ROLLOUT},
}


class HostDraws(TorchFunctionMode):
    """Gives a device the CPU's random numbers, since its own generator makes others of a seed."""

    def __init__(self) -> None:
        super().__init__()
        self._twins: dict[int, torch.Generator] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (own := kwargs.get("generator")) is None or own.device.type == "cpu":
            return func(*args, **kwargs)
        if (seed := own.initial_seed()) not in self._twins:  # Each epoch has a seed of its own.
            self._twins[seed] = torch.Generator().manual_seed(seed)
        kwargs = kwargs | {"generator": self._twins[seed]}
        if "device" in kwargs:
            return func(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        return args[0].copy_(func(args[0].cpu(), *args[1:], **kwargs))


def agreement(label: str, device: str, folder: Path) -> dict[str, Any]:
    """Returns the differences, each as a share of how far training moves."""
    tune_process()
    training = {"steps": 64 * STRETCHES, "epochs": STRETCHES, "envs": 16, "steps_per_update": 8}
    on_cpu = planned(CHECKED[label] | {"training": training | {"precision": "fp32"}}, folder)
    work = on_cpu.model_copy(update={"device": device})
    # The compiled kernels draw their own random numbers. Tests hold them to the plain parts.
    with patch.object(building, "LEAST_UPDATES", math.inf):
        pair = Trainer(on_cpu, capture=False), Trainer(work, capture=False)
        with HostDraws():
            from_cpu = difference(*pair)
        from_eager = difference(Trainer(work, capture=False), captured := Trainer(work))
    refusals = "; ".join(f"{step.__name__}: {why}" for step, why in captured.steps.refusals.items())
    return {"from the CPU": from_cpu, "captured from eager": from_eager, "not captured": refusals}
