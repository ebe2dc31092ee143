"""Checks that captured training agrees with eager: `python -m trials.selfcheck DEVICE`.

It prints a JSON list with an entry for each configuration. With `--brief` it only trains one for
a moment, and if that fails it prints why.
"""

import json
import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from torch import Tensor

from trials.common.contract import Params, Training
from trials.market.env.config import fit_config
from trials.market.io.builtin import planted
from trials.market.io.reader import read_bars
from trials.market.problem import MarketProblem
from trials.rl.agents.registry import AGENTS
from trials.rl.capture.steps import RecordedSteps
from trials.rl.runtime import tune_process
from trials.rl.training import Trainer
from trials.rl.work import Assignment

TOLERANCE = 0.05
# A GPU adds in no fixed order. Once that tips one choice, such as a draw from replay, two runs part
# for good. So they are compared over short stretches, each from one state, and the worst few pass.
STRETCHES = 40
_WARMING, _COMPARED, _EXCUSED = 6, 10, 2
_ROUNDING = 1e-5
_CHECKED: tuple[tuple[str, str, Params], ...] = (
    ("rainbow", "rainbow", {}),
    ("rainbow, c51", "rainbow", {"value_head": "c51", "norm_type": "layer"}),
    ("ppo", "ppo", {"rollout_steps": 4, "batch_size": 32}),
)


def in_stretches(work: Assignment) -> Assignment:
    training = work.training.model_copy(update={"epochs": STRETCHES})
    return work.model_copy(update={"training": training})


def difference(reference: Trainer, checked: Trainer) -> float:
    """Returns how far apart the two end a stretch, as a share of how far the reference moves.

    It is that of the tensor which differs most: weights, replay or anything else in a checkpoint.
    """
    theirs, own, found = reference.agent.tensors(), checked.agent.tensors(), []
    for stretch in range(1, _WARMING + _COMPARED + 1):
        before = {name: _numbers(tensor) for name, tensor in theirs.items()}
        for name, tensor in own.items():
            tensor.copy_(theirs[name])
        for trainer in (reference, checked):
            trainer.train_epoch(stretch)
        found.append(max(_apart(before[name], theirs[name], own[name]) for name in own))
    finite = all(each.agent.averaged.isfinite().all() for each in (reference, checked))
    return sorted(found[_WARMING:])[-1 - _EXCUSED] if finite else math.inf


def _numbers(tensor: Tensor) -> Tensor:
    """Four pixels in one number may spell a NaN."""
    return tensor.cpu().double().nan_to_num(0, 0, 0)


def _apart(before: Tensor, expected: Tensor, found: Tensor) -> float:
    expected, found = _numbers(expected), _numbers(found)
    moved = (expected - before).norm() + _ROUNDING * (before.norm() + 1e-30)
    return float((found - expected).norm() / moved)


def compare(work: Assignment) -> dict[str, Any]:
    """Compares eager and captured training, and then times both."""
    eager, captured = (Trainer(in_stretches(work), capture=each) for each in (False, True))
    apart, steps = difference(eager, captured), captured.steps
    refusals = steps.refusals if isinstance(steps, RecordedSteps) else {}
    return {
        "agrees": apart <= TOLERANCE,
        "difference": apart if math.isfinite(apart) else None,
        "eager_updates_a_second": _updates_a_second(eager),
        "captured_updates_a_second": _updates_a_second(captured),
        "not_captured": {step.__name__: why for step, why in refusals.items()},
    }


def _updates_a_second(trainer: Trainer) -> float:
    done, started = _WARMING + _COMPARED, time.perf_counter()
    for stretch in range(done + 1, STRETCHES + 1):
        trainer.train_epoch(stretch)
    trainer.agent.averaged.cpu()  # Waits for the GPU.
    updates = trainer.updates_after(STRETCHES) - trainer.updates_after(done)
    return updates / (time.perf_counter() - started)


def prove(work: Assignment) -> None:
    try:
        (trainer := Trainer(work)).train_epoch(1)
        fault = "" if trainer.agent.averaged.isfinite().all() else "its weights are not finite"
    except Exception as error:
        fault = str(error).strip().partition("\n")[0] or type(error).__name__
    print(fault)
    sys.exit(bool(fault))


def main(device: str, *flags: str) -> None:
    tune_process()
    bars = read_bars(planted(2_000)).bars
    config = fit_config(bars, validation_start=1_500)
    training = Training(steps=2_560, epochs=8, precision="fp32")
    with tempfile.TemporaryDirectory() as scratch:
        bars.save(path := Path(scratch, "bars.safetensors"))
        task = MarketProblem(config=config, validation_start=1_500, test_start=len(bars))
        found = []
        for name, agent, params in _CHECKED:
            work = Assignment(
                problem=task,
                inputs={"search_bars": path},
                agent=agent,
                params=task.space(AGENTS[agent]).configure(params),
                seed=0,
                training=training,
                device=device,
            )
            if "--brief" in flags:
                prove(work)
            found.append({"name": name, **compare(work)})
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
