"""Checks a study file against everything that can be known before it runs, and resolves it."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo.backends import machine
from hpo.domain.fields import check_name, validated
from hpo.domain.plan import PinnedMarket, Plan
from hpo.domain.space import extremes, resolve_space
from hpo.domain.spec import DEFAULT_TRIALS, CommandSpec, MarketSpec, StudySpec
from hpo.service.context import Context
from trials.contract import CommandTask, Training
from trials.errors import InputError, shown, suggestion
from trials.gpus import has_gpu
from trials.spaces import Space
from trials.spaces.cost import memory_bytes

if TYPE_CHECKING:
    from trials.bars.series import Bars


@dataclass(frozen=True)
class Draft:
    """A study that is ready to be stored."""

    written: dict[str, Any]
    plan: Plan
    bars: "Bars | None"


def check_spec(written: dict[str, Any], context: Context) -> tuple[StudySpec, Space]:
    """All the checks that read no file and no database."""
    spec, limits = validated(StudySpec, written), context.limits
    check_name(spec.name, "name", limits.name_length)
    if (spec.budget.trials or 0) > limits.trials:
        raise InputError(
            f"budget.trials is {shown(spec.budget.trials)}, past the limit of {limits.trials:,} "
            "(limits.trials). Ask for fewer."
        )
    space = resolve_space(spec)
    if spec.task.kind == "market":
        _check_memory(spec, space, limits.worker_bytes or machine.memory_bytes())
    return spec, space


def draft_study(
    written: dict[str, Any],
    context: Context,
    folder: Path | None,
    pin: "Callable[[MarketSpec], tuple[PinnedMarket, Bars]] | None" = None,
) -> Draft:
    """`folder` is that of a local study file; None for a request, which is trusted less.

    `pin` lets a sweep read each of its files once.
    """
    spec, space = check_spec(written, context)
    market = bars = command = None
    if spec.task.kind == "market":
        from hpo.service.markets import pin_market  # Loads pandas.

        market, bars = pin(spec.task) if pin else pin_market(spec.task, context, folder)
    elif spec.task.kind == "command":
        command = resolve_command(spec.task, context, folder)
    if spec.resources.device == "cuda" and spec.task.kind != "external" and not has_gpu():
        raise InputError(
            "resources.device is 'cuda', but this machine shows no GPU. Check the driver "
            "and CUDA_VISIBLE_DEVICES, or use auto or cpu."
        )
    most = context.limits.trials
    trials = spec.budget.trials or (most if spec.budget.time else min(most, DEFAULT_TRIALS))
    return Draft(
        written, Plan(spec=spec, space=space, trials=trials, market=market, command=command), bars
    )


def resolve_command(task: CommandSpec, context: Context, folder: Path | None) -> CommandTask:
    trainers = context.operator.trainers
    if task.command is not None:
        if folder is None:
            raise InputError(
                "task.command cannot be given in a request. Use task.trainer, with a name from "
                "the operator's file."
            )
        field, command, cwd = "task.command", task.command, (folder / (task.cwd or "")).resolve()
        if not cwd.is_dir():
            raise InputError(f"task.cwd is {shown(task.cwd)}, which is no folder. Check the path.")
    elif task.trainer in trainers:
        trainer = trainers[task.trainer]
        field, command, cwd = f"trainers.{task.trainer}.command", trainer.command, trainer.cwd
    else:
        advice = suggestion(str(task.trainer)[:100], trainers) if trainers else "It lists none."
        raise InputError(
            f"task.trainer is {shown(task.trainer)}, which the operator's file (HPO_CONFIG) does "
            f"not list. {advice}"
        )
    program = command[0]
    if not shutil.which(cwd / program if os.sep in program else program):
        if program not in ("python", "python3"):
            raise InputError(
                f"{field} starts {shown(program)}, which is not a program on PATH or in {cwd}. "
                "Write it as [python, train.py], or as [./train.sh] for an executable file."
            )
        program = sys.executable
    return CommandTask(command=(program, *command[1:]), cwd=cwd)


def _check_memory(spec: StudySpec, space: Space, available: int) -> None:
    """Tries the largest values that the file itself asks for, with each head that it allows."""
    largest = {name: max(found) for name in spec.space if (found := extremes(space.by_name[name]))}
    switches = {"use_ensemble": True in (space.by_name["use_ensemble"].choices or ())}
    if "ensemble_size" not in spec.space:
        switches = {}
    training = Training(**spec.training.model_dump())
    needed = max(
        memory_bytes(space.configure({**largest, **switches, "value_head": head}), training)
        for head in space.by_name["value_head"].choices or ()
    )
    if needed > available:
        sizes = [f"space.{name} {value:g}" for name, value in largest.items() if value > 1]
        sizes += [f"training.width {training.width}", f"training.envs {training.envs}"]
        raise InputError(
            f"With {', '.join(sizes)}, the network and replay need at least {needed / 1e9:,.1f} GB "
            f"of memory, and a worker has {available / 1e9:,.1f} GB (limits.worker_bytes). "
            "Make them smaller."
        )
