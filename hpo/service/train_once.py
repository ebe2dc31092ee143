"""Trains one configuration in this process, and stores nothing."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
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
    study, trial = _first_run(draft)
    stage = Stage(study, StudyFolder(Path()), lambda: Writes(study))  # Nothing commits them.
    CLOCK.keep_reading()
    # What a trainer prints must not end up in the command's JSON.
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        draft.write_inputs(Path(scratch), test=False)
        train = partial(_train, stage, scratch=Path(scratch), device=device, on_epoch=on_epoch)
        last = train(stage.with_parts(trial, plan.spec.training.seeds))
        for at, part in enumerate(trial.parts[1:]):
            if not trial.ended:
                run = Run(
                    "part", at, 0, trial.params, part.seed, env=part.env, attempts=Attempts(count=1)
                )
                part.key = run.key
                train(run)
                stage.on_part(trial, run)
    facts = ("steps", "updates", "observation_size", "device")
    document = TrialDocument.of(trial).model_dump(exclude={"number", "attempts"})
    return document | {name: getattr(last, name, None) for name in facts}


def _train(
    stage: Stage, run: Run, scratch: Path, device: str, on_epoch: Callable[[EpochDocument], None]
) -> Report | None:
    """Trains one run, and returns its last report."""
    plan, reports, since = stage.plan.members[run.env], list[Report](), CLOCK.now()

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
        if run.trains and (stop := stage.hung(run, CLOCK.now() - since)):
            stage.apply(run, stop)
        return not run.trains

    def output(chunk: bytes) -> None:
        print("" if plan.problem else chunk.decode(errors="replace"), end="")

    (folder := Path(tempfile.mkdtemp(dir=scratch), CHECKPOINTS)).mkdir()
    given = {"device": device, "cores": machine.cores(), "folder": None if plan.problem else folder}
    work = assignment(stage.study, run, scratch, None).model_copy(update=given)
    try:
        plan.runner.train(work, None, Link(on_report, on_note, bool, stopping, output))
        if run.trains:
            stage.on_exit(run, "finished")
    except Exception as error:
        if run.trains:
            stage.on_error(run, error)
    return next(iter(reports), None)
