"""Trains one configuration in this process, and stores nothing."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpo.backends import machine
from hpo.backends.machine import CLOCK
from hpo.backends.placement import Placement
from hpo.config.plan import Plan
from hpo.controller.stage import Stage
from hpo.controller.work import assignment, needs_of
from hpo.schemas.documents import EpochDocument, TrialDocument
from hpo.schemas.run import Attempts, Run
from hpo.service.context import Context
from hpo.service.planning import Draft
from hpo.storage.change import Writes
from hpo.storage.home import CHECKPOINTS, StudyFolder
from hpo.storage.study import Study
from trials.common.contract import Report
from trials.common.errors import InputError
from trials.common.gpus import VISIBLE, find_gpus
from trials.rl.work import Assignment
from trials.runners.runner import Link, Note


def _first_run(draft: Draft) -> tuple[Study, Run]:
    plan, first = draft.plan, Attempts(count=1)
    run = Run("search", 0, 0, plan.space.configure(), plan.trial_seed(0), attempts=first)
    return Study(plan.spec.name, draft.written, plan, uid=""), run


def first_assignment(draft: Draft, scratch: Path) -> Assignment:
    """Describes the study's first run for a trainer, and writes its inputs to `scratch`."""
    draft.write_inputs(scratch, test=False)
    return assignment(*_first_run(draft), scratch, None)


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
    if plan.driven_by == "workers":
        raise InputError(
            f"task.kind is {plan.kind.name!r}, so there is nothing here to train. Use `submit`."
        )
    (study, run), reports, since = _first_run(draft), list[Report](), CLOCK.now()
    stage = Stage(study, StudyFolder(Path()), lambda: Writes(study))  # Nothing commits them.
    CLOCK.keep_reading()

    def on_report(report: Report) -> None:
        nonlocal since
        reports[:], since = [report], CLOCK.now()
        stage.on_report(run, report)
        for epoch in () if report.partial else (*report.revised, report.epoch):
            on_epoch(EpochDocument.of(epoch))

    def on_note(note: Note) -> None:
        if note.warning:
            print(f"Warning: {note.warning}")

    def stopping() -> bool:
        if not run.ended and (stop := stage.hung(run, CLOCK.now() - since)):
            stage.apply(run, stop)
        return run.ended

    def output(chunk: bytes) -> None:
        print("" if plan.problem else chunk.decode(errors="replace"), end="")

    # What a trainer prints must not end up in the command's JSON.
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        (folder := Path(scratch, CHECKPOINTS)).mkdir()
        given = {
            "device": device,
            "cores": machine.cores(),
            "folder": None if plan.problem else folder,
        }
        work = first_assignment(draft, Path(scratch)).model_copy(update=given)
        try:
            plan.runner.train(work, None, Link(on_report, on_note, bool, stopping, output))
            stage.on_exit(run, "finished")
        except Exception as error:
            if not run.ended:
                stage.on_error(run, error)
    facts = ("steps", "updates", "observation_size", "device")
    document = TrialDocument.of(run).model_dump(exclude={"number", "attempts"})
    return document | {name: getattr(reports[0], name) if reports else None for name in facts}
