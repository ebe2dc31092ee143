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

from trials.agents.registry import AGENTS
from trials.bars.builtin import planted
from trials.bars.reader import read_bars
from trials.capture.steps import RecordedSteps
from trials.contract import Params, Training
from trials.runtime import tune_process
from trials.tasks.kind import KINDS
from trials.tasks.market.kind import MarketTask
from trials.tasks.market.terms import fit_terms
from trials.tasks.work import Assignment
from trials.training import Trainer

# A GPU adds in no fixed order, so two runs drift apart by a little of the way that they go.
TOLERANCE = 0.05
_CHECKED: tuple[tuple[str, str, Params], ...] = (
    ("rainbow", "rainbow", {}),
    ("rainbow, c51", "rainbow", {"value_head": "c51", "norm_type": "layer"}),
    ("ppo", "ppo", {"rollout_steps": 4, "batch_size": 32}),
)
_EPOCHS = 4


def compare(work: Assignment) -> dict[str, Any]:
    """Compares eager and captured weights after the first epoch, and times the other epochs."""
    moved, rates = [], []
    for capture in (False, True):
        trainer = Trainer(work, capture=capture)
        weights = trainer.agent.averaged
        first = weights.clone()
        trainer.train_epoch(1)
        moved.append((weights - first).cpu())
        started = time.perf_counter()
        for epoch in range(2, work.training.epochs + 1):
            trainer.train_epoch(epoch)
        weights.cpu()  # Waits for the GPU.
        updates = trainer.updates_after(work.training.epochs) - trainer.updates_after(1)
        rates.append(updates / (time.perf_counter() - started))
    assert isinstance(trainer.steps, RecordedSteps)
    difference = float((moved[1] - moved[0]).norm() / moved[0].norm())
    return {
        "agrees": difference <= TOLERANCE,
        "difference": difference if math.isfinite(difference) else None,
        "eager_updates_a_second": rates[0],
        "captured_updates_a_second": rates[1],
        "not_captured": {step.__name__: why for step, why in trainer.steps.refusals.items()},
    }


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
    terms = fit_terms(bars, validation_start=1_500)
    training = Training(steps=320 * _EPOCHS, epochs=_EPOCHS, precision="fp32")
    with tempfile.TemporaryDirectory() as scratch:
        bars.save(path := Path(scratch, "bars.safetensors"))
        task = MarketTask(terms=terms, validation_start=1_500, test_start=len(bars))
        found = []
        for name, agent, params in _CHECKED:
            work = Assignment(
                task=task,
                inputs={"search_bars": path},
                agent=agent,
                params=KINDS[task.kind].space(AGENTS[agent]).configure(params),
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
