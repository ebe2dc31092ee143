"""Acts on what a trial says beside its reports."""

from hpo.controller.trial_lifecycle import TrialLifecycle
from hpo.schemas.run import Ending, Trial
from hpo.search.declared import with_dimensions
from hpo.storage.change import Writes
from hpo.storage.study import Study
from trials.common.choices import as_text, same
from trials.common.contract import Params
from trials.common.errors import InputError, printable
from trials.runners.runner import MOST_WARNINGS, Note, warning_subject


def take_note(note: Note, trial: Trial, lifecycle: TrialLifecycle, writes: Writes) -> None:
    """Changes the trial and its study, and may end the trial. The caller stores it."""
    study, progress = writes.study, writes.study.progress
    progress.counts_from_zero |= note.counts_from_zero
    trial.user_attrs |= note.attributes
    if note.warning:
        _warn(study, trial, note.warning)
    if note.params is not None and trial.role == "search":
        try:
            lifecycle.replan(writes, with_dimensions(study.plan, note.dimensions))
        except InputError as error:
            return lifecycle.end(trial, Ending("crashed", str(error)))
        _check_enqueued(study, trial, note.params)
        if note.params != trial.params:
            trial.params = note.params
            writes.save_params(trial)
    if note.refusal:
        # Once a trial has had a score, the fault must lie in one branch of the function.
        progress.refused = trial.role == "search" and (note.stops_study or progress.leader is None)
        lifecycle.end(trial, Ending("crashed", note.refusal))
    elif note.pruned and trial.role != "search":  # Its last report is not a whole run's score.
        lifecycle.end(trial, Ending("crashed", note.pruned))
    elif note.pruned:
        lifecycle.end(trial, lifecycle.advice(trial) or Ending("outperformed", note.pruned))
    return None


def _warn(study: Study, trial: Trial, warning: str) -> None:
    warning, known = printable(warning), study.progress.warnings
    subject = warning_subject(warning)
    if subject not in map(warning_subject, trial.warnings):
        trial.warnings = [*trial.warnings, warning][:MOST_WARNINGS]
    if subject not in known and len(known) < MOST_WARNINGS:
        number = trial.number if trial.source is None else trial.source
        known[subject] = f"In trial {number}, {warning}"


def _check_enqueued(study: Study, trial: Trial, used: Params) -> None:
    for asked in study.plan.enqueued[trial.number : trial.number + 1]:
        for name in asked.keys() & used.keys():
            if not same(asked[name], used[name]):
                what = f"{name} = {as_text(asked[name])}"
                _warn(study, trial, f"an enqueued value was out of range, and not used: {what}")
