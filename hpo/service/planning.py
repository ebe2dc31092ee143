"""Checks a study file against everything that can be known before it runs, and resolves it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hpo.backends import machine
from hpo.config.plan import Plan
from hpo.config.resolve import draft_plan, enqueued, lengthened, without_idle
from hpo.config.space import narrowed, resolve_space
from hpo.config.study_file import DEFAULT_TRIALS, OptunaSource, StudySpec, TrainingSpec
from hpo.service.context import Context
from trials.common.errors import InputError, shown, suggestion
from trials.common.fields import check_name, validated
from trials.common.gpus import Inventory, find_gpus
from trials.common.objectives import SCORE
from trials.common.origin import Identified, Origin
from trials.common.task import Snapshot, Task
from trials.rl.agents.registry import Preset
from trials.rl.problem import Problem

_WORKER_BYTES = 400e6


@dataclass(frozen=True)
class Draft:
    """Holds a study before it is stored."""

    written: dict[str, Any]
    plan: Plan
    writers: Mapping[str, Callable[[Path], None]] = field(default_factory=dict)
    folder: Path | None = None
    """It is that of a local study file."""
    continues: Callable[[Task], bool] | None = None
    """It says whether the task's data is that of an earlier one, with only later bars added."""

    def write_inputs(self, folder: Path, *, test: bool) -> None:
        damaged = self.plan.task.damaged_inputs(folder)
        for name, path in self.plan.task.inputs(folder, test=test).items():
            if name in self.writers and path in damaged:
                self.writers[name](path)


def check_spec(written: dict[str, Any], context: Context) -> Draft:
    """Makes the checks that read no file and no database. `Planner.pin` makes the rest."""
    spec, most = validated(StudySpec, written), context.limits.trials
    check_name(spec.name, "name", context.limits.name_length)
    if (spec.budget.trials or 0) > most:
        raise InputError(
            f"budget.trials is {shown(spec.budget.trials)}, past the limit of {most:,} "
            "(limits.trials). Ask for fewer."
        )
    trials = spec.budget.trials or (most if spec.budget.time else min(most, DEFAULT_TRIALS))
    return Draft(written, draft_plan(spec, trials))


def draft_study(written: dict[str, Any], context: Context, folder: Path | None) -> Draft:
    return Planner(context, folder).pin(check_spec(written, context))


class Planner:
    """Pins tasks: reads and checks their inputs, so that no later change can affect a study.

    It looks at each file and at the GPUs once, however many studies name them.
    """

    def __init__(
        self,
        context: Context,
        folder: Path | None,
        *,
        frames: Mapping[str, Any] | None = None,
        function: Identified | None = None,
    ) -> None:
        """Takes the `folder` of a local study file, or None for a study sent in a request.

        A caller in Python may hand over `frames` as datasets, and what identifies its `function`.
        """
        self._context, self._frames, limits = context, frames or {}, context.limits
        sizes = limits.dataset_bytes, limits.dataset_bars
        self.origin = Origin(folder, context.operator, self._dataset, *sizes, function)
        self._snapshots: dict[tuple[str, bool], Snapshot] = {}

    def pin(self, draft: Draft) -> Draft:
        spec = draft.plan.spec
        envs = spec.training.envs
        if (
            key := (spec.task.model_dump_json(exclude_unset=True), envs == 1)
        ) not in self._snapshots:
            self._snapshots[key] = spec.task.pin(replace(self.origin, envs=envs))
        task, writers, settled, continues = self._snapshots[key]
        if spec.agent_type:
            task.check_agent(spec.agent_type)
        preset = task.preset(spec.agent_type) if spec.agent_type else None
        spec = _fitted(spec, draft.written, task, preset, settled)
        space = resolve_space(spec, preset) if preset else draft.plan.space
        plan = draft.plan.changed(spec=spec, space=narrowed(space, spec, task), task=task)
        if task.uses_agent:
            _check_metrics(plan)
            plan = _for_agent(plan, draft.written)
        warnings = task.check(plan.space, plan.objectives, in_request=self.origin.folder is None)
        learns = task.sets_own_epochs and not _gives_training(draft.written, "epochs")
        plan = plan.changed(
            warnings=warnings, learns_epochs=learns, span=float(not task.counts_steps)
        )
        if isinstance(spec.warm_start, OptunaSource) and self.origin.folder is None:
            raise InputError(
                "warm_start.optuna cannot be given in a request. Run the file where that database "
                "is, or put its best parameters under search.enqueue."
            )
        if spec.resources.device == "cuda" and not plan.kind.ask_and_tell:
            self._require_gpu(plan)
        if task.uses_agent:
            _check_memory(plan, self._context)
        return Draft(draft.written, plan, writers, self.origin.folder, continues)

    def _dataset(self, name: str) -> Any:
        from hpo.service import datasets  # It loads pandas.

        return self._frames[name] if name in self._frames else datasets.source(self._context, name)

    @cached_property
    def _gpus(self) -> Inventory:
        return find_gpus(self._context.operator.gpus)

    def _require_gpu(self, plan: Plan) -> None:
        if self._context.operator.backend.kind != "local":
            return  # A node with one may yet join.
        found = self._gpus.for_torch() if plan.kind.uses_agent else self._gpus
        if not found.gpus:
            raise InputError(
                f"resources.device is 'cuda', but there is no GPU to use: {found.why_none}. Run "
                "`hpo doctor`, or use auto or cpu."
            )


def _fitted(
    spec: StudySpec,
    written: dict[str, Any],
    task: Task,
    preset: Preset | None,
    settled: Mapping[str, Any],
) -> StudySpec:
    """Replaces the defaults that follow from the task's data, where the file leaves them open."""
    changes: dict[str, Any] = {"task": spec.task.model_copy(update=settled)}
    if task.refits and not spec.finalists.count:
        raise InputError(
            "task.refit is set, but with finalists.count 0 there is no test to refit for. Set "
            "finalists.count to at least 1."
        )
    if task.pools_seeds and written.get("score") is None:
        changes["score"] = "last"
    if preset:
        given = {key for key, value in (written.get("training") or {}).items() if value is not None}
        usual = preset.training.model_dump() | spec.training.model_dump(include=given)
        for key in {"envs", "steps_per_update"} - given:  # A short training still takes updates.
            most = max(getattr(spec.training, key), usual["steps"] // usual["epochs"] // 100)
            usual[key] = min(usual[key], most)
        least = usual["epochs"] * max(usual["envs"], usual["steps_per_update"])
        changes["training"] = TrainingSpec(**usual | {"steps": max(usual["steps"], least)})
    return spec.model_copy(update=changes)


def _gives_training(written: dict[str, Any], key: str) -> bool:
    return (written.get("training") or {}).get(key) is not None


def _check_metrics(plan: Plan) -> None:
    """Refuses an objective or a constraint that a built-in agent would never report."""
    spec, task = plan.spec, plan.task
    assert spec.agent_type and isinstance(task, Problem)
    known = [SCORE, *task.metrics, "loss", "grad_norm", *spec.agent_type.metrics]
    for key, names in (("objectives", spec.objectives), ("constraints", spec.constraints)):
        for name in [each for each in names if each not in known]:
            raise InputError(
                f"{key} names {shown(name)}, which {spec.agent} does not report on a "
                f"{task.kind} task. {suggestion(name, known)}"
            )


def _for_agent(plan: Plan, written: dict[str, Any]) -> Plan:
    """Settles how long a built-in agent trains, and then what can make a difference to it."""
    plan = plan.changed(spec=lengthened(plan, steps_given=_gives_training(written, "steps")))
    first = enqueued(plan.spec.search.enqueue, plan.space)
    return plan.changed(space=without_idle(plan), enqueued=first)


def _check_memory(plan: Plan, context: Context) -> None:
    """Refuses a study that would not fit in a worker's memory.

    It tries the largest values that the file itself asks for, with the agent's costly choices.
    """
    spec, space, training = plan.spec, plan.space, plan.training
    assert spec.agent_type is not None
    written = [space.by_name[name] for name in spec.space if name in space.by_name]
    largest = {each.name: max(each.extremes) for each in written if each.extremes}
    assert isinstance(plan.task, Problem)
    needed = (
        _WORKER_BYTES
        + plan.task.sizes().table_bytes
        + max(
            plan.cost(space.configure(largest | choices)).tensor_bytes()
            for choices in spec.agent_type.costly_choices(space, spec.space)
        )
    )
    available = context.limits.worker_bytes or machine.memory_bytes()
    if needed > available:
        sizes = [f"space.{name} {value:g}" for name, value in largest.items() if value > 1]
        sizes += [f"training.width {training.width}", f"training.envs {training.envs}"]
        raise InputError(
            f"With {', '.join(sizes)}, the network, replay and data need at least "
            f"{needed / 1e9:,.1f} GB of memory, and a worker has {available / 1e9:,.1f} GB "
            "(limits.worker_bytes). Make them smaller."
        )
