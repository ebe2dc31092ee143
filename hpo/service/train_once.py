"""Trains one configuration in this process, and stores nothing."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import closing, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import trials
from hpo.backends.exit_status import exit_status_of
from hpo.backends.placement import Placement
from hpo.controller.work import assignment, needs_of
from hpo.domain.documents import EpochDocument, TrialDocument
from hpo.domain.plan import Plan
from hpo.domain.trial import Ending, Trial
from hpo.search.diagnosis import diagnose
from hpo.service.context import Context
from hpo.service.planning import Draft
from trials.contract import Assignment, Report, Stopped
from trials.errors import InputError
from trials.gpus import VISIBLE, find_gpus


def _first_trial(draft: Draft) -> Trial:
    return Trial(0, draft.plan.space.configure(), draft.plan.trial_seed(0), attempts=1)


def first_assignment(draft: Draft, scratch: Path) -> Assignment:
    """Its bars are written to `scratch`."""
    bars = scratch / "bars.safetensors"
    if draft.bars and draft.plan.market:
        draft.bars[: draft.plan.market.test_start].save(bars)
    return assignment(draft.plan, _first_trial(draft), bars, None)


def take_device(plan: Plan, context: Context) -> tuple[str, str]:
    """Pins this process to the freest GPU, if the plan can use one. Also says what it chose."""
    found = find_gpus(context.operator.gpus)
    freest = sorted(found.gpus, key=lambda gpu: -gpu.free_bytes)[:1]
    placement, needs = Placement(replace(found, gpus=tuple(freest)), 1), needs_of(plan)
    if not placement.has_room(needs):
        raise InputError(
            f"resources.device is 'cuda', but `hpo train` runs here. {placement.describe(needs)}"
        )
    gpu = placement.take(0, needs).gpu
    os.environ[VISIBLE] = gpu.uuid if gpu else ""
    return "cuda" if gpu else "cpu", placement.describe(needs).replace(" 1 at a time", "")


def train_defaults(
    draft: Draft, device: str, on_epoch: Callable[[EpochDocument], None]
) -> dict[str, Any]:
    plan = draft.plan
    if plan.spec.task.kind == "external":
        raise InputError(
            "task.kind is 'external', so there is nothing here to train. Use `submit`."
        )
    trial, last, ending = _first_trial(draft), None, None
    # What an environment prints must not end up in the command's JSON.
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        work = first_assignment(draft, Path(scratch)).model_copy(update={"device": device})
        reports = trials.run(work, stopping=lambda: time.monotonic() > deadline)
        deadline = time.monotonic() + plan.spec.budget.epoch_time
        try:
            with closing(cast(Generator[Report, None, None], reports)):
                for last in reports:
                    deadline = time.monotonic() + plan.spec.budget.epoch_time
                    trial.record(last.epoch, plan.spec.score, plan.sign)
                    trial.seconds += last.seconds
                    on_epoch(EpochDocument.of(last.epoch))
                    if ending := diagnose(trial.epochs):
                        break
        except Stopped:
            ending = Ending("hung", "no report came within budget.epoch_time")
        except Exception as error:
            status, detail = exit_status_of(error)
            ending = Ending("out_of_memory" if status == "out_of_memory" else "crashed", detail)
    trial.end(ending or (Ending() if last else Ending("crashed", "it reported no epoch")))
    facts = ("steps", "updates", "observation_size", "device")
    document = TrialDocument.of(trial).model_dump(exclude={"number", "attempts"})
    return document | {name: getattr(last, name, None) for name in facts}
