"""Checks a study file against everything that can be known before it runs, and resolves it."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpo.backends import machine
from hpo.domain.plan import PinnedMarket, Plan
from hpo.domain.spec import DEFAULT_TRIALS, CommandSpec, MarketSpec, StudySpec
from hpo.service.context import Context
from hpo.service.environments import pin_environment
from hpo.specs.space import extremes, resolve_space
from trials.contract import CommandTask
from trials.errors import InputError, shown, suggestion
from trials.fields import check_name, validated
from trials.gpus import find_gpus
from trials.spaces import Space

if TYPE_CHECKING:
    from trials.bars.series import Bars

_WORKER_BYTES = 400e6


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
    _check_memory(Plan(spec=spec, space=space, trials=0), context)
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
    market = bars = gym = command = None
    if spec.task.kind == "market":
        from hpo.service.markets import pin_market  # Loads pandas.

        market, bars = pin(spec.task) if pin else pin_market(spec.task, context, folder)
    elif spec.task.kind == "gym":
        gym = pin_environment(spec.task, context, folder)
        space = resolve_space(spec, goals=gym.terms.goals)
    elif spec.task.kind == "command":
        command = resolve_command(spec.task, context, folder)
    if spec.resources.device == "cuda" and spec.task.kind != "external":
        _require_gpu(spec, context)
    most = context.limits.trials
    trials = spec.budget.trials or (most if spec.budget.time else min(most, DEFAULT_TRIALS))
    plan = Plan(spec=spec, space=space, trials=trials, market=market, gym=gym, command=command)
    if gym:  # Now that the size of its observations is known.
        _check_memory(plan, context)
    return Draft(written, plan, bars)


def _require_gpu(spec: StudySpec, context: Context) -> None:
    if context.operator.backend.kind != "local":
        return  # A node with one may yet join.
    found = find_gpus(context.operator.gpus)
    if not (found := found.for_torch() if spec.built_in else found).gpus:
        raise InputError(
            f"resources.device is 'cuda', but there is no GPU to use: {found.why_none}. Run "
            "`hpo doctor`, or use auto or cpu."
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


def _check_memory(plan: Plan, context: Context) -> None:
    """Tries the largest values that the file itself asks for, with each head that it allows."""
    spec, space, training = plan.spec, plan.space, plan.training
    if not spec.built_in:
        return
    written = [space.by_name[name] for name in spec.space if name in space.by_name]
    largest = {each.name: max(found) for each in written if (found := extremes(each))}
    switches = {}
    if "ensemble_size" in spec.space:
        switches["use_ensemble"] = True in (space.by_name["use_ensemble"].choices or ())
    heads = space.by_name["value_head"].choices if spec.agent == "rainbow" else None
    needed = _WORKER_BYTES + max(
        plan.cost(space.configure({**largest, **switches, "value_head": head})).tensor_bytes()
        for head in heads or ("",)
    )
    available = context.limits.worker_bytes or machine.memory_bytes()
    if needed > available:
        sizes = [f"space.{name} {value:g}" for name, value in largest.items() if value > 1]
        sizes += [f"training.width {training.width}", f"training.envs {training.envs}"]
        raise InputError(
            f"With {', '.join(sizes)}, the network and replay need at least {needed / 1e9:,.1f} GB "
            f"of memory, and a worker has {available / 1e9:,.1f} GB (limits.worker_bytes). "
            "Make them smaller."
        )
