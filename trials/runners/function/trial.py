"""Defines the object that a tuned function is called with."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from trials.common.choices import unpacked_params
from trials.common.contract import ScoreRule
from trials.common.errors import shown
from trials.common.objectives import LONGEST_METRIC, OWN_CONSTRAINT, ReportError, as_number
from trials.rl.work import Assignment
from trials.runners.epochs import Numbering, Spans
from trials.runners.function.suggesting import Suggestions, as_json, given_choice
from trials.runners.runner import Link, Note

if TYPE_CHECKING:
    from trials.runners.function.runner import Function

_LONGEST_ATTRIBUTE = 100_000


# Neither is an `Exception`, so that the function's own `except Exception` lets them pass.
class Halt(BaseException):
    """Unwinds a function whose trial has been ended or set aside."""


class Misuse(BaseException):
    """Says how a function breaks its contract, and the fix."""


class Trial:
    """Gives a function its parameters and takes its reports, in our way or in Optuna's."""

    def __init__(self, work: Assignment, link: Link) -> None:
        assert work.folder is not None
        self.number: int = work.number
        self.source: int = work.source
        self.score_rule: ScoreRule = work.score
        self.seed: int = work.seed
        self.epochs: int = work.training.epochs
        self.attempt: int = work.attempt
        self.checkpoint_dir: Path = work.folder
        self.datetime_start = datetime.now()
        self.user_attrs: dict[str, Any] = {}
        self._work, self._link, self._task = work, link, cast("Function", work.task)
        self._suggestions = Suggestions(work.params, work.seed)
        self._given = unpacked_params(work.params) if not self._task.suggests else {}
        self._numbering = Numbering(link.note, from_zero=work.counts_from_zero)
        self._constraints: dict[str, float] = {}
        self._steps: set[Any] = set()
        self._sent, self._spans, self._resumes = Note(), Spans(work), False

    @property
    def params(self) -> dict[str, Any]:
        """Holds the configuration or, in an Optuna objective, what has been suggested so far."""
        return dict(self._given)

    @property
    def last_epoch(self) -> int:
        """Counts the epochs that earlier attempts finished. A function that reads it resumes."""
        self._resumes |= not self._numbering.latest
        return self._work.last_epoch

    def end_epoch(self, figures: Any) -> None:
        """Does what `yield figures` does, for code that cannot yield, such as a callback.

        If the trial is pruned or set aside, this does not return.
        """
        self._send(self._fields(figures, "reported"), resumable=self._resumes)
        self._link.ask()
        self._halt_if_stopped()

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        if self._suggesting(name):
            found = self._suggestions.number(name, low, high, step=step, log=log, whole=False)
            self._given[name] = found
        return float(self._given[name])

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> int:
        if self._suggesting(name):
            found = self._suggestions.number(name, low, high, step=step, log=log, whole=True)
            self._given[name] = found
        return int(self._given[name])

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        if not self._suggesting(name):
            return given_choice(list(choices), self._work.params[name])
        self._given[name] = self._suggestions.choice(name, choices)
        return self._given[name]

    def suggest_uniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high)

    def suggest_loguniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high, log=True)

    def suggest_discrete_uniform(self, name: str, low: float, high: float, q: float) -> float:
        return self.suggest_float(name, low, high, step=q)

    def report(self, value: float, step: int) -> None:
        """Reports an intermediate value. It stops nothing: call `should_prune` for that."""
        if step in self._steps:
            warning = f"it reported a step again, and as in Optuna the first counts: step {step}"
            self._link.note(Note(warning=warning))
            return
        self._steps.add(step)
        self._send(self._numeric_attributes() | self._fields(value, "reported"), advisory=True)
        self._halt_if_stopped()

    def should_prune(self) -> bool:
        advised = self._link.ask()
        self._halt_if_stopped()
        return advised

    def set_user_attr(self, key: str, value: Any) -> None:
        """Stores a note with the trial. A number is a metric too."""
        if not (str(key).isprintable() and 0 < len(str(key)) <= LONGEST_METRIC):
            raise ValueError(f"A user attribute is named {shown(key)}. Use 1 to 100 characters.")
        self.user_attrs[key] = value

    def set_constraint(self, key: str, value: float) -> None:
        """Marks the trial as infeasible if `value` is above 0."""
        self._constraints[f"{OWN_CONSTRAINT}{key}"] = float(value)

    @property
    def study(self) -> Any:
        raise Misuse(
            "The function reads trial.study, but a worker cannot see the study. Remove that; "
            "hpo.tune returns the study."
        )

    def _suggesting(self, name: str) -> bool:
        """Says whether the call defines a dimension. Otherwise `space` must have done so."""
        if not self._task.directed:
            raise Misuse(
                "direction is missing. Optuna minimises by default and hpo maximises, so pass "
                "direction='minimize' or direction='maximize'."
            )
        if not self._task.suggests and name not in self._given:
            raise Misuse(
                f"The function asks for {shown(name)}, which space lacks here. Add it, or leave "
                "space out, so that the suggest calls define it."
            )
        return self._task.suggests

    def _fields(self, figures: Any, verb: str) -> dict[Any, Any]:
        objectives = self._work.objectives
        if isinstance(figures, Mapping):
            return dict(figures)
        if as_number(figures) is not None:
            return {objectives.first: figures}
        several = objectives.several
        if (
            several
            and isinstance(figures, list | tuple)
            and len(figures) == len(objectives.directions)
        ):
            return dict(zip(objectives.directions, figures, strict=True))
        tuples = "a value for each objective" if several else "with a list as direction, a tuple"
        raise Misuse(
            f"The function {verb} {shown(figures)}, which is no number. Return or yield the score, "
            f"a dict such as {{{objectives.first!r}: 0.9, 'latency': 3.2}} or {tuples}."
        )

    def _numeric_attributes(self) -> dict[Any, Any]:
        reserved = ("epoch", "loss", "grad_norm", "metrics")
        wanted = self._work.objectives.names
        kept = {k: v for k, v in self.user_attrs.items() if k not in reserved or k in wanted}
        return {k: v for k, v in kept.items() if as_number(v) is not None} | self._constraints

    def _send(self, fields: dict[Any, Any], *, told: bool = False, **flags: bool) -> None:
        numbering, start = self._numbering, self._work.last_epoch * self._resumes
        try:
            epoch = self._work.objectives.epoch(1, fields)
            if not told:
                own = "epoch" in fields
                number = numbering.of(fields["epoch"]) if own else numbering.following(start)
                epoch = epoch.model_copy(update={"epoch": number})
        except ReportError as error:
            raise Misuse(f"The function's report {error}.") from None
        self._declare()
        for report in [self._spans.told(epoch)] if told else self._spans.add(epoch):
            self._link.report(report.model_copy(update={"resumable": False, **flags}))

    def _declare(self) -> None:
        """Tells the controller of the suggestions and attributes, if they have changed."""
        attributes = {str(key): as_json(value) for key, value in self.user_attrs.items()}
        for key, value in attributes.items():
            if len(repr(value)) > _LONGEST_ATTRIBUTE:
                attributes[key] = shown(value, 1_000)
                self._link.note(Note(warning=f"a user attribute was too long, and was cut: {key}"))
        note = Note(
            dimensions=tuple(self._suggestions.dimensions.values()),
            params=dict(self._suggestions.params) if self._task.suggests else None,
            attributes=attributes,
        )
        if note != self._sent:
            self._link.note(note)
            self._sent = note

    def _finish(self, returned: Any) -> None:
        """Takes what the function returned, which is its score unless its epochs give that."""
        for report in self._spans.finish():
            self._link.report(report.model_copy(update={"resumable": False, "advisory": True}))
        if returned is None and not self._steps and (self._numbering.latest or self._resumed):
            return
        fields = self._numeric_attributes() | self._fields(returned, "returned")
        self._send(fields, told=True)

    @property
    def _resumed(self) -> bool:
        return self._resumes and self._work.last_epoch > 0

    def _halt_if_stopped(self) -> None:
        if self._link.stopping():
            raise Halt
