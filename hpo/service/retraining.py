"""Drafts a study that trains another's winner again, for longer and on more seeds."""

from functools import partial
from pathlib import Path
from shutil import copyfile
from typing import Any

from hpo.config.retraining import RetrainSpec
from hpo.config.study_file import StudySpec
from hpo.controller.own_trainers import changed_trainer
from hpo.controller.storage_faults import damaged_inputs
from hpo.schemas.errors import ConflictError
from hpo.service.context import Context
from hpo.service.planning import Draft, check_memory, check_spec
from hpo.service.redaction import Redactor
from hpo.service.warm_start import warmed
from hpo.service.winners import fixed_space, winning_trial
from hpo.storage.study import Study
from trials.common.choices import unpacked_params
from trials.common.contract import Params
from trials.common.errors import InputError, shown
from trials.common.files import replacing
from trials.runners.runner import Runner


def draft_retraining(
    context: Context, source: Study, asked: RetrainSpec, trainer: Runner | None = None
) -> Draft:
    """Reuses the source's snapshot of its task. A caller in Python gives its `trainer` again."""
    _check_source(context, source, asked, trainer)
    old, winner = source.plan, winning_trial(context, source).params
    written = _written(source, winner, asked)
    spec = check_spec(written, context).plan.spec
    # The stored task has what its data settled, and the new one any steps of its own.
    lengthened = old.spec.task.lengthened(spec.training.steps / old.training.steps)
    task = old.spec.task.model_copy(update={key: getattr(spec.task, key) for key in lengthened})
    settings = spec.model_dump() | {"task": task.model_dump(), "score": old.spec.score}
    plan = old.changed(
        spec=StudySpec(**settings),
        task=trainer or old.task,
        retrains=source.name,
        enqueued=(winner,),
        has_defaults=asked.defaults,
        trials=spec.budget.trials,
        races=False,
        counts_finalists=False,
        warm_start=None,
    )
    if plan.task.summary:  # Its verdict must allow for the search that chose it.
        plan = plan.changed(warm_start=warmed(context, plan, source.name).warm_start)
    if plan.problem:
        check_memory(plan, context)
    inputs = old.task.inputs(context.home.study(source.uid).path, test=True)
    return Draft(written, plan, {name: partial(_copy, path) for name, path in inputs.items()})


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as temporary:
        copyfile(source, temporary)


def _check_source(
    context: Context, source: Study, asked: RetrainSpec, given: Runner | None
) -> None:
    plan, name, driven_by = source.plan, source.name, source.plan.runner.driven_by
    # It may run code, or read files, that only its owner was allowed.
    context.actor.require_owner("study", name, source.owner)
    if asked.name == name:
        raise InputError(f"name is {shown(name)}, which is the study itself. Choose a new one.")
    if driven_by == "workers":
        raise ConflictError(
            f"Outside workers trained {name!r}, so nothing here can train its winner. For its "
            f"settings, run `hpo params {name}`."
        )
    if driven_by == "caller" and given is None:
        raise ConflictError(
            f"The study {name!r} tuned a function, which only Python can give. Call "
            f"hpo.load_study({name!r}).retrain({asked.name!r}, function=...)."
        )
    if asked.defaults and not (plan.has_defaults or plan.spec.agent_type):
        cure = f"retrain {plan.retrains!r}" if plan.retrains else "give `space` defaults next time"
        raise InputError(f"defaults is true, but {name!r} has none. Leave it out, or {cure}.")
    if isinstance(asked.steps, int) and not plan.problem:
        raise InputError(
            f"steps is {asked.steps}, but a trainer of your own is told only its epochs. Give "
            "epochs, or a multiple such as 10x."
        )
    if why := damaged_inputs(context.home, source):
        raise ConflictError(Redactor(context, source).text(f"{name!r} cannot be retrained. {why}"))
    if not asked.accept_changes:
        try:
            changed_trainer(source, given or plan.runner.as_it_is_now(), scored=True, accept=False)
        except ConflictError as error:
            raise ConflictError(Redactor(context, source).text(str(error))) from None


def _written(source: Study, winner: Params, asked: RetrainSpec) -> dict[str, Any]:
    """Returns the study file that comes nearest to it, for people to read and to copy."""
    plan, kept = source.plan, ("agent", "resources", "objectives", "constraints", "priority")
    times = (steps := asked.steps_from(plan.training.steps)) / plan.training.steps
    epochs = asked.epochs or plan.training.epochs
    longer = times * plan.training.epochs / epochs  # That is, each epoch.
    if not plan.problem:  # Its length is its count of epochs.
        epochs, longer = max(1, round(epochs * times)), 1
    written = {
        "name": asked.name,
        "task": source.written["task"] | plan.spec.task.lengthened(times),
        **{key: source.written[key] for key in kept if key in source.written},
        "space": fixed_space(plan, winner),
        "training": plan.training.model_dump() | {"steps": steps, "epochs": epochs},
        "score": plan.spec.score,
        "search": {"seed": plan.retraining_seed},
        "finalists": {"count": 1, "seeds": asked.seeds},
        "budget": {
            "trials": 1 + (asked.defaults and plan.defaults != winner),
            "epoch_time": min(plan.spec.budget.epoch_time * max(1, longer), 1e9),
        },
    }
    if plan.spec.task.declares_space:
        written["space"], written["search"]["enqueue"] = {}, [unpacked_params(winner)]
    return written
