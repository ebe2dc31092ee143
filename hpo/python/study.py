"""Defines the study that `hpo.run`, `hpo.tune` and `hpo.load_study` return."""

import math
import weakref
from collections.abc import Callable, Container
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from hpo.config.environment import check_workers
from hpo.config.from_python import Location, plain
from hpo.config.retraining import RetrainSpec
from hpo.python.display import Charts, run_to_end, study_html
from hpo.reporting import sentences
from hpo.reporting.curves import COLUMNS, curve_rows
from hpo.reporting.formatter import headline
from hpo.reporting.sentences import objectives_of
from hpo.reporting.tables import trial_table
from hpo.samplers.sampler import Sampler
from hpo.schemas.documents import Best, Failure, Result, StudyDocument, StudyState, TrialDocument
from hpo.service import lifecycle, winners
from hpo.service.retraining import draft_retraining
from hpo.service.running import start_study_controller
from hpo.service.saving import export_policy, write_text
from hpo.service.studies import Studies
from trials.common.fields import validated
from trials.common.optuna_types import frozen_trial
from trials.runners.function.fingerprints import fingerprint, parts_of
from trials.runners.function.pickling import pack_function
from trials.runners.function.runner import Function

if TYPE_CHECKING:
    from pandas import DataFrame

_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def _frozen(trial: TrialDocument, study: StudyDocument) -> FrozenTrial:
    others = [trial.metrics.get(name, math.nan) for name in objectives_of(study)][1:]
    return frozen_trial(
        trial.number,
        _STATES[trial.state],
        values=None if trial.score is None else [trial.score, *others],
        datetime_start=None,
        params=trial.params,
        user_attrs=trial.user_attrs,
        intermediate_values={e.epoch: e.score for e in trial.epochs if e.score is not None},
    )


class Study:
    """Reads a stored study. Every attribute is read afresh, so it follows one that is running."""

    def __init__(
        self, studies: Studies, name: str, function: Callable[[Any], Any] | None = None
    ) -> None:
        self._studies, self.name, self._function = studies, name, function
        weakref.finalize(self, studies.context.close)

    @property
    def document(self) -> StudyDocument:
        """Holds all that `hpo show --json` prints."""
        return self._studies.study(self.name)

    @property
    def state(self) -> StudyState:
        return self.document.state

    @property
    def best(self) -> Best | None:
        """Describes the search's best trial. Its score is the best of many, so it is biased."""
        return self.document.best

    @property
    def result(self) -> Result | None:
        """Describes the winner on fresh seeds, once the study has finished."""
        return self.document.result

    @property
    def front(self) -> list[int] | None:
        return self.document.front

    @property
    def failures(self) -> list[Failure]:
        return self.document.failures

    @property
    def warnings(self) -> list[str]:
        return self.document.warnings

    @property
    def params(self) -> dict[str, Any]:
        """Gives the winner's parameters or, until there is a result, the best trial's."""
        return self._studies.params(self.name)

    def curves(self, trial: int | None = None) -> "DataFrame":
        """Returns the rows of `hpo curves`: for the winner, or for another finalist."""
        from pandas import DataFrame

        found = winners.curves(self._studies.context, self._studies.stored(self.name), trial)
        return DataFrame(curve_rows(found), columns=list(COLUMNS))

    def retrain(
        self,
        name: str,
        *,
        function: Callable[[Any], Any] | None = None,
        workers: int | None = None,
        progress: bool = True,
        **options: Any,
    ) -> "Study":
        """Trains the winner again in a new study, as `hpo retrain` does, and returns that.

        The options are `steps`, `seeds`, `epochs`, `defaults` and `accept_changes`. A study of
        `hpo.tune` that was loaded by name needs its `function` again.
        """
        check_workers(workers)
        studies = self._studies
        context, source = studies.context, studies.stored(self.name)
        asked, trainer = validated(RetrainSpec, plain({"name": name, **options})), None
        if not isinstance(runner := source.plan.runner, Function):
            function = None
        elif function := function or self._function:
            identity = {"fingerprint": fingerprint(function), "identity": parts_of(function)}
            trainer = runner.model_copy(update=identity)
        draft = draft_retraining(context, source, asked, trainer)
        with pack_function(function) if function else nullcontext() as pickled:
            study = studies.described(lifecycle.submit(context, draft, may_extend=False)[0])
            start = partial(start_study_controller, context, workers, study.name)
            run_to_end(studies, study, partial(start, objects={}, function=pickled), progress)
        return Study(studies, study.name, function)

    def trials_dataframe(self) -> "DataFrame":
        """Returns a row for each trial, with the columns of `hpo trials --csv`."""
        from pandas import DataFrame

        header, rows = trial_table(list(self._studies.trials(self.name)))
        return DataFrame(rows, columns=header)

    def charts(self) -> Charts:
        """Returns the report's Plotly figures by name."""
        from hpo.reporting.page import report_figures

        return Charts(report_figures(self._studies.charted(self.name)))

    def log(self, number: int) -> str:
        return self._studies.log(self.name, number)

    def report(self, path: Location) -> Path:
        """Writes the report, as `hpo report` does."""
        write_text(Path(path), self._studies.report(self.name))
        return Path(path)

    def export(self, folder: Location, *, onnx: bool = False) -> Path:
        """Writes the policy, or the files that the winner saved, as `hpo export` does."""
        export_policy(self._studies, self.document, Path(folder), onnx=onnx)
        return Path(folder)

    def to_optuna(self) -> optuna.Study:
        """Returns a copy in memory, for `optuna.visualization` and all else that takes a study."""
        stored, database = self._studies.stored(self.name), self._studies.context.database
        with database.reachable():
            original = optuna.Study(self.name, database.optuna_storage)
            trials, names = original.get_trials(deepcopy=False), original.metric_names
        memory = optuna.storages.InMemoryStorage()
        memory.create_new_study(original.directions, self.name)
        if names:
            memory.set_study_system_attr(0, "study:metric_names", names)
        for key, value in stored.user_attrs.items():
            memory.set_study_user_attr(0, key, value)
        for trial in trials:
            if stored.result and trial.number == stored.result.trial:
                trial.set_user_attr("winner", True)
            memory.create_new_trial(0, trial)
        return optuna.Study(self.name, memory, Sampler())

    # The rest are the names by which code that was written for Optuna reads a study.

    @property
    def study_name(self) -> str:
        return self.name

    @property
    def trials(self) -> list[FrozenTrial]:
        return self.get_trials()

    def get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        document = self.document
        every = (_frozen(trial, document) for trial in self._studies.trials(self.name))
        return [trial for trial in every if states is None or trial.state in states]

    @property
    def best_trial(self) -> FrozenTrial:
        return self._frozen(self._best().number)

    @property
    def best_trials(self) -> list[FrozenTrial]:
        front = self.front
        return [self.best_trial] if front is None else [self._frozen(number) for number in front]

    @property
    def best_params(self) -> dict[str, Any]:
        return self._best().params

    @property
    def best_value(self) -> float:
        return self._best().score

    def _best(self) -> Best:
        if (best := self.best) is None:
            raise ValueError(f"No trial of {self.name!r} has ended with a score yet.")
        return best

    def _frozen(self, number: int) -> FrozenTrial:
        return _frozen(self._studies.trial(self.name, number), self.document)

    def __repr__(self) -> str:
        study = self.document
        facts = (study.state, sentences.trial_counts(study), headline(study))
        return f"<Study {self.name!r}: {'; '.join(filter(None, facts))}>"

    def _repr_html_(self) -> str:
        return study_html(self.document)
