"""Checks a study file against everything that can be known before it runs, and resolves it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hpo.backends import machine
from hpo.config.plan import Plan
from hpo.config.resolve import draft_plan, resolved, with_grid
from hpo.config.study_file import DEFAULT_TRIALS, OBJECT, OptunaSource, StudySpec
from hpo.service.context import Context
from trials.common.errors import InputError, shown
from trials.common.fields import check_name, validated
from trials.common.gpus import Inventory, find_gpus
from trials.common.origin import Identified, Origin
from trials.common.task import Snapshot, Task

_WORKER_BYTES = 400e6


@dataclass(frozen=True)
class Draft:
    """Holds a study before it is stored."""

    written: dict[str, Any]
    plan: Plan
    writers: Mapping[str, Callable[[Path], None]] = field(default_factory=dict)
    folder: Path | None = None
    continues: Callable[[Task], bool] | None = None

    def write_inputs(self, folder: Path, *, test: bool) -> None:
        damaged = self.plan.task.damaged_inputs(folder)
        for name, path in self.plan.task.inputs(folder, test=test).items():
            if name in self.writers and path in damaged:
                self.writers[name](path)


def check_spec(written: dict[str, Any], context: Context) -> Draft:
    """Makes the checks that read no file and no database. `Planner.snapshot` makes the rest."""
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
    return Planner(context, folder).snapshot(check_spec(written, context))


class Planner:
    """Takes snapshots of tasks, so that no later change to their inputs can affect a study.

    It looks at each file and at the GPUs once, however many studies name them.
    """

    def __init__(
        self,
        context: Context,
        folder: Path | None,
        *,
        frames: Mapping[str, Any] | None = None,
        function: Identified | None = None,
        objects: Mapping[str, Any] | None = None,
    ) -> None:
        """Takes the `folder` of a local study file, or None for a study sent in a request.

        A caller in Python may hand over `frames` as datasets, what identifies its `function`, and
        its sampler and pruner as `objects`.
        """
        self._context, self._frames, limits = context, frames or {}, context.limits
        self._objects = objects or {}
        sizes = limits.dataset_bytes, limits.dataset_bars
        origin = Origin(folder, context.operator, self._dataset, *sizes, function)
        self.origin = replace(origin, dataset_settings=self._dataset_settings)
        self._read: dict[str, str] = {}
        """The version of each dataset that the snapshot in progress has read."""
        self._snapshots: dict[tuple[str, bool], tuple[Snapshot, dict[str, str]]] = {}

    def snapshot(self, draft: Draft) -> Draft:
        spec, folder, envs = draft.plan.spec, self.origin.folder, draft.plan.spec.training.envs
        for part in ("sampler", "pruner"):
            chosen = getattr(spec.search, part)
            if chosen.startswith(OBJECT) and part not in self._objects:
                raise InputError(
                    f"search.{part} is {shown(chosen)}, but only a call in Python can give an "
                    f"object. Pass {part}= there, or choose one by name."
                )
        key = spec.task.model_dump_json(exclude_unset=True), envs == 1
        if key not in self._snapshots:
            take, self._read = resolve_name(spec.kind.snapshot), {}
            self._snapshots[key] = take(spec.task, replace(self.origin, envs=envs)), self._read
        snapshot, versions = self._snapshots[key]
        plan = resolved(
            draft.plan.changed(datasets=versions),
            draft.written,
            snapshot,
            in_request=folder is None,
        )
        plan = with_grid(plan, self._objects.get("sampler"), self._context.limits.trials)
        if spec.search.sampler == "cmaes" and plan.objectives.several:
            raise InputError("search.sampler is 'cmaes', which takes one objective. Use nsgaii.")
        if isinstance(spec.warm_start, OptunaSource) and folder is None:
            raise InputError(
                "warm_start.optuna cannot be given in a request. Run the file where that database "
                "is, or put its best parameters under search.enqueue."
            )
        if spec.resources.device == "cuda" and plan.driven_by != "workers":
            self._require_gpu(plan)
        if plan.problem:
            check_memory(plan, self._context)
        return Draft(draft.written, plan, snapshot.writers, folder, snapshot.continues)

    def _dataset(self, name: str) -> Any:
        from hpo.service import datasets  # It loads pandas.

        return self._frames[name] if name in self._frames else datasets.source(self._context, name)

    def _dataset_settings(self, name: str) -> dict[str, Any]:
        from hpo.service import datasets

        if name in self._frames:
            return {}
        self._read[name], settings = datasets.identity(self._context, name)
        return settings

    @cached_property
    def _gpus(self) -> Inventory:
        return find_gpus(self._context.operator.gpus)

    def _require_gpu(self, plan: Plan) -> None:
        if self._context.backend.kind != "local":
            return  # A node with one may yet join.
        found = self._gpus.for_torch() if plan.problem else self._gpus
        if not found.gpus:
            raise InputError(
                f"resources.device is 'cuda', but there is no GPU to use: {found.why_none}. Run "
                "`hpo doctor`, or use auto or cpu."
            )


def check_memory(plan: Plan, context: Context) -> None:
    """Refuses a study that would not fit in a worker's memory.

    It tries the largest values that the file itself asks for, with the agent's costly choices.
    """
    spec, space, training = plan.spec, plan.space, plan.training
    assert spec.agent_type is not None
    written = [space.by_name[name] for name in spec.space if name in space.by_name]
    largest = {each.name: max(each.extremes) for each in written if each.extremes}
    assert plan.problem is not None
    needed = (
        _WORKER_BYTES
        + plan.problem.sizes().table_bytes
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
