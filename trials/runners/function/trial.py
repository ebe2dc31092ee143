"""Defines the object that a tuned function is called with."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution

from trials.common.choices import (
    as_json,
    given_choice,
    labels_of,
    packed_choices,
    same,
    unpacked_params,
)
from trials.common.contract import ScoreRule
from trials.common.errors import shown
from trials.common.objectives import LONGEST_METRIC, OWN_CONSTRAINT, ReportError, as_number
from trials.common.optuna_types import dimension_of, distribution
from trials.common.space import Dimension
from trials.rl.work import Assignment
from trials.runners.epochs import Numbering, Spans
from trials.runners.function.study import Halt, Misuse, RemoteStudy, ask
from trials.runners.runner import Link, Note

_LONGEST_ATTRIBUTE, _LONGEST_NAME = 100_000, 200


class Trial(optuna.Trial):
    """Gives a function its parameters and takes its reports, in our way or in Optuna's."""

    def __init__(self, work: Assignment, link: Link, *, suggests: bool, directed: bool) -> None:
        assert work.folder is not None
        super().__init__(RemoteStudy(work, link), work.number)
        self.source: int = work.source
        self.score_rule: ScoreRule = work.score
        self.seed: int = work.seed
        self.epochs: int = work.training.epochs
        self.attempt: int = work.attempt
        self.checkpoint_dir: Path = work.folder
        self._work, self._link, self._suggests, self._directed = work, link, suggests, directed
        self._given, self._labels = (
            {} if suggests else unpacked_params(work.params),
            dict[str, Any](),
        )
        self._numbering = Numbering(link.note, from_zero=work.counts_from_zero)
        self._steps: set[Any] = set()
        self._sent, self._spans, self._resumes = Note(), Spans(work), False

    @property
    def user_attrs(self) -> dict[str, Any]:
        return self._cached_frozen_trial.user_attrs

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

        If the trial is pruned or paused, this does not return.
        """
        self._send(self._fields(figures, "reported"), resumable=self._resumes)
        ask(self._link)

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> int:
        return super().suggest_int(name, low, high, step=step, log=log)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        choices = list(choices)
        if not self._suggesting(name):
            return given_choice(choices, self._work.params[name])
        if not choices:
            raise ValueError(f"{name} has no choices. List at least one.")
        listed = packed_choices(labels := labels_of(choices))
        value = self._value(
            Dimension(name=name, type="categorical", choices=listed, default=listed[0])
        )
        for choice, label in zip(choices, labels, strict=True):
            if same(label, value):
                self._given[name] = choice
                return choice
        raise ValueError(f"{name} was suggested before in this trial, with other choices.")

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        if self._suggesting(name):
            self._given[name] = self._value(dimension_of(name, distribution))
        return distribution.to_external_repr(float(self._given[name]))

    def _value(self, dimension: Dimension) -> Any:
        if (name := dimension.name) not in self._labels:
            self._labels[name] = ask(self._link, about="value", dimension=dimension)
            self._cached_frozen_trial.distributions[name] = distribution(dimension)
        return self._labels[name]

    def report(self, value: float, step: int) -> None:
        """Reports an intermediate value. It stops nothing: call `should_prune` for that."""
        if step in self._steps:
            warning = f"it reported a step again, and as in Optuna the first counts: step {step}"
            self._link.note(Note(warning=warning))
            return
        self._steps.add(step)
        own = number if isinstance(number := as_number(step), int) else None
        self._send(self._numeric_attributes() | self._fields(value, "reported"), own, advisory=True)
        if self._link.stopping():
            raise Halt

    def should_prune(self) -> bool:
        return bool(ask(self._link, about="pruning"))

    def set_user_attr(self, key: str, value: Any) -> None:
        """Stores a note with the trial. A number is a metric too."""
        if not (str(key).isprintable() and 0 < len(str(key)) <= LONGEST_METRIC):
            raise ValueError(f"A user attribute is named {shown(key)}. Use 1 to 100 characters.")
        self.user_attrs[key] = value

    def set_constraint(self, key: str, value: float) -> None:
        """Marks the trial as infeasible if `value` is above 0."""
        self.storage.set_trial_system_attr(self.number, f"constraints:{key}", float(value))

    def _suggesting(self, name: str) -> bool:
        """Says whether the call defines a dimension. Otherwise `space` must have done so."""
        if not self._directed:
            raise Misuse(
                "direction is missing. Optuna minimises by default and hpo maximises, so pass "
                "direction='minimize' or direction='maximize'."
            )
        if not self._suggests and name not in self._given:
            raise Misuse(
                f"The function asks for {shown(name)}, which space lacks here. Add it, or leave "
                "space out, so that the suggest calls define it."
            )
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
            raise ValueError(f"A parameter is named {shown(name)}. Use 1 to 200 characters.")
        return self._suggests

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
        bounded = {OWN_CONSTRAINT + key: value for key, value in self.constraints.items()}
        return {k: v for k, v in kept.items() if as_number(v) is not None} | bounded

    def _send(
        self, fields: dict[Any, Any], step: int | None = None, *, final: bool = False, **flags: bool
    ) -> None:
        numbering, start = self._numbering, self._work.last_epoch * self._resumes
        try:
            epoch = self._work.objectives.epoch(1, fields)
            if not final:
                own = "epoch" in fields
                number = numbering.of(fields["epoch"]) if own else numbering.following(start)
                epoch = epoch.model_copy(update={"epoch": number, "step": step})
        except ReportError as error:
            raise Misuse(f"The function's report {error}.") from None
        self._declare()
        for report in [self._spans.closing(epoch)] if final else self._spans.add(epoch):
            self._link.report(report.model_copy(update={"resumable": False, **flags}))

    def _declare(self) -> None:
        """Tells the controller of the attributes, if they have changed."""
        attributes = {str(key): as_json(value) for key, value in self.user_attrs.items()}
        for key, value in attributes.items():
            if len(repr(value)) > _LONGEST_ATTRIBUTE:
                attributes[key] = shown(value, 1_000)
                self._link.note(Note(warning=f"a user attribute was too long, and was cut: {key}"))
        if (note := Note(attributes=attributes)) != self._sent:
            self._link.note(note)
            self._sent = note

    def _finish(self, returned: Any) -> None:
        """Takes what the function returned, which is its score unless its epochs give that."""
        for report in self._spans.finish():
            self._link.report(report.model_copy(update={"resumable": False, "advisory": True}))
        if returned is None and not self._steps and (self._numbering.latest or self._resumed):
            return
        fields = self._numeric_attributes() | self._fields(returned, "returned")
        self._send(fields, final=True)

    @property
    def _resumed(self) -> bool:
        return self._resumes and self._work.last_epoch > 0
