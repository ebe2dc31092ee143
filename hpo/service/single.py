"""Trains one configuration in this process, and stores nothing."""

import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import trials
from hpo.backends.fates import fate_of
from hpo.controller.work import assignment
from hpo.domain.diagnosis import diagnose
from hpo.domain.documents import EpochDocument, TrialDocument
from hpo.domain.trial import Ending, Trial
from hpo.service.planning import Draft
from trials.contract import Report, Stopped
from trials.errors import InputError


def train_defaults(draft: Draft, on_epoch: Callable[[EpochDocument], None]) -> dict[str, Any]:
    plan = draft.plan
    if plan.spec.task.kind == "external":
        raise InputError(
            "task.kind is 'external', so there is nothing here to train. Use `submit`."
        )
    trial = Trial(0, plan.space.configure(), plan.trial_seed(0), attempts=1)
    last, ending = None, None
    deadline = time.monotonic() + plan.spec.budget.epoch_time
    with tempfile.TemporaryDirectory() as scratch:
        bars = Path(scratch, "bars.safetensors")
        if draft.bars and plan.market:
            draft.bars[: plan.market.test_start].save(bars)
        work = assignment(plan, trial, bars, None)
        reports = trials.run(work, stopping=lambda: time.monotonic() > deadline)
        try:
            deadline = time.monotonic() + plan.spec.budget.epoch_time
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
            fate, detail = fate_of(error)
            ending = Ending("out_of_memory" if fate == "out_of_memory" else "crashed", detail)
    trial.end(ending or (Ending() if last else Ending("crashed", "it reported no epoch")))
    facts = ("steps", "updates", "observation_size", "device")
    document = TrialDocument.of(trial).model_dump(exclude={"number", "attempts"})
    return document | {name: getattr(last, name, None) for name in facts}
