"""Trains one configuration in this process, and stores nothing."""

import os
import sys
import tempfile
from collections.abc import Callable, Generator
from contextlib import closing, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import trials
from hpo.backends import machine
from hpo.backends.machine import CLOCK
from hpo.backends.placement import Placement
from hpo.config.plan import Plan
from hpo.controller.trial_lifecycle import TrialLifecycle
from hpo.controller.work import assignment, needs_of
from hpo.schemas.documents import EpochDocument, TrialDocument
from hpo.schemas.run import Ending, Trial
from hpo.service.context import Context
from hpo.service.planning import Draft
from trials.common.contract import Report, Stopped
from trials.common.errors import InputError
from trials.common.gpus import VISIBLE, find_gpus
from trials.rl.work import Assignment


def _first_trial(draft: Draft) -> Trial:
    return Trial(0, draft.plan.space.configure(), draft.plan.trial_seed(0), attempts=1)


def first_assignment(draft: Draft, scratch: Path) -> Assignment:
    """Describes the study's first trial for a trainer, and writes its inputs to `scratch`."""
    draft.write_inputs(scratch, test=False)
    return assignment(draft.plan, _first_trial(draft), scratch, None)


def take_device(plan: Plan, context: Context) -> tuple[str, str]:
    """Pins this process to the GPU with the most free memory, if the plan can use one.

    It returns the device, and a sentence that says what it chose.
    """
    found = find_gpus(context.operator.gpus)
    freest = sorted(found.gpus, key=lambda gpu: -gpu.free_bytes)
    placement, needs = Placement(replace(found, gpus=tuple(freest)), 1), needs_of(plan)
    placement.await_health_checks(needs)
    if not placement.has_room(needs):
        raise InputError(
            f"resources.device is 'cuda', but `hpo train` runs here. {placement.describe(needs)}"
        )
    gpu = placement.take(0, needs).gpu
    os.environ[VISIBLE] = gpu.uuid if gpu else ""
    return (
        "cuda" if gpu else "cpu",
        f"Training on {gpu.label if gpu else placement.why_cpu(needs)}.",
    )


def train_defaults(
    draft: Draft, device: str, on_epoch: Callable[[EpochDocument], None]
) -> dict[str, Any]:
    plan = draft.plan
    if plan.kind.ask_and_tell:
        raise InputError(
            f"task.kind is {plan.kind.name!r}, so there is nothing here to train. Use `submit`."
        )
    trial, lifecycle, last = _first_trial(draft), TrialLifecycle(plan), None

    CLOCK.keep_reading()

    def hung() -> Ending | None:
        return lifecycle.hung(trial, CLOCK.now() - since)

    # What an environment prints must not end up in the command's JSON.
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        given = {"device": device, "cores": machine.cores()}
        work = first_assignment(draft, Path(scratch)).model_copy(update=given)
        reports, since = trials.run(work, stopping=lambda: bool(hung())), CLOCK.now()
        try:
            with closing(cast(Generator[Report, None, None], reports)):
                while trial.state == "running" and (report := next(reports, None)):
                    last, since = report, CLOCK.now()
                    lifecycle.report(trial, report)
                    if not report.partial:
                        on_epoch(EpochDocument.of(report.epoch))
            if trial.state == "running":
                lifecycle.exit(trial, "finished")
        except Stopped:
            lifecycle.end(trial, cast(Ending, hung()))
        except Exception as error:
            lifecycle.fail(trial, error)
    facts = ("steps", "updates", "observation_size", "device")
    document = TrialDocument.of(trial).model_dump(exclude={"number", "attempts"})
    return document | {name: getattr(last, name, None) for name in facts}
