"""Defines the search: the stage that samples trials, schedules them and counts them."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, wait
from functools import cached_property
from typing import Any

import optuna
from optuna.distributions import distribution_to_json
from optuna.trial import TrialState
from sqlalchemy import Connection

from hpo.analysis.diagnosis import broken_trainer
from hpo.analysis.failures import SIGNIFICANT, suspects
from hpo.analysis.fronts import with_trial
from hpo.analysis.ranking import misleads, result_rank
from hpo.config.plan import Plan
from hpo.config.resolve import with_dimension, with_length
from hpo.controller.budget import Budget, Pace
from hpo.controller.optuna_study import OptunaStudy
from hpo.controller.stage import Stage, drawn
from hpo.samplers.sampler import FIXED
from hpo.schedulers.halving import SuccessiveHalving
from hpo.schedulers.parts import ORDERED_AFTER, judged, mean_seconds, telling_order
from hpo.schedulers.scheduler import PrunerScheduler, Scheduler
from hpo.schemas.documents import Best, Failure, finite_metrics
from hpo.schemas.run import Continue, Decision, Run, Stop
from hpo.storage import queries
from hpo.storage.change import Writes
from hpo.storage.database import Database
from hpo.storage.home import StudyFolder
from hpo.storage.queries import ELITE, RECENT
from hpo.storage.study import Leader, Study
from trials.common.choices import as_text, same
from trials.common.contract import Params, Report, Value
from trials.common.errors import InputError
from trials.common.optuna_types import distribution, frozen_trial
from trials.common.space import Dimension
from trials.runners.function.study import trial_as_json
from trials.runners.runner import Note, Question

_LEAST_FINISHERS, _LEAST_FINISHERS_IN_TIME = 3, 2
_MISLEADING = "misleading reports"


class History:
    """Holds the unfinished, the most recent and the best trials, in the order of their numbers."""

    def __init__(self, trials: Iterable[Run]) -> None:
        self.by_number = {run.number: run for run in sorted(trials, key=lambda run: run.number)}

    def __iter__(self) -> Iterator[Run]:
        return iter(self.by_number.values())

    def recent(self) -> list[Run]:
        first = next(reversed(self.by_number), 0) - RECENT
        return [run for run in self if run.number > first or not run.ended]

    def trim(self, sign: int) -> list[int]:
        """Drops the trials that a restart would not load, and returns their numbers."""
        complete = [run for run in self if run.state == "complete"]
        complete.sort(key=lambda run: -sign * (run.score or 0))
        kept = {run.number for run in (*complete[:ELITE], *self.recent())}
        return [self.by_number.pop(number).number for number in self.by_number.keys() - kept]


class Search(Stage):
    def __init__(
        self,
        study: Study,
        folder: StudyFolder,
        writes: Callable[[], Writes],
        connection: Connection,
        objects: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(study, folder, writes)
        # Optuna's own samplers and pruners expect every trial.
        self._bounded = study.plan.spec.search.sampler == "auto" and not self._optunas_pruner
        trials = list((queries.history if self._bounded else queries.every_run)(connection, study))
        self.history, self.optuna = History(trials), OptunaStudy(study, objects or {})
        for run in self.history:
            self.optuna.update(run)
        self.history.trim(self.plan.sign)
        self._scheduler, self._closed = self._new_scheduler(), False
        self._seconds = math.inf
        self._stored: optuna.Study | None = None
        self._coming: Future[Params] | None = None
        self._advice: dict[int, tuple[int, Decision]] = {}
        """For a trainer that prunes itself, the epoch at which it last asked, and the answer."""

    @property
    def _optunas_pruner(self) -> bool:
        return (
            self.plan.spec.search.pruner not in ("auto", "none")
            and not self.plan.objectives.several
        )

    @property
    def _prunes(self) -> bool:
        return self.plan.spec.search.pruner not in ("none", "python:NopPruner")

    def _new_scheduler(self) -> Scheduler:
        plan, spec, seen = self.plan, self.plan.spec, self.study.progress.resumes
        # One environment's early epochs say too little about a whole suite.
        if not self._prunes or plan.suite:
            return Scheduler()
        if self._optunas_pruner:
            return PrunerScheduler(type(self.optuna.pruner).__name__, self.optuna.should_prune)
        least = _LEAST_FINISHERS_IN_TIME if spec.budget.time else _LEAST_FINISHERS
        least = max(least, 0 if plan.counts_finalists else spec.finalists.count)
        pauses = bool(plan.runner.resumes if seen is None else seen)
        return SuccessiveHalving(self.history.recent, plan.scoring, pauses=pauses, least=least)

    def replan(self, plan: Plan) -> None:
        """Goes on under this plan, as when a trial has added to the space."""
        if plan is not self.plan:
            self.study.plan = plan
            self.writes().save_plan()
            self.optuna.follow_plan()
            self._scheduler = self._new_scheduler()
            for run in self.history:
                self.optuna.update(run)

    def learn_resumes(self, resumes: bool) -> None:
        """Notes whether the user's trainer goes on from its checkpoints."""
        if not resumes:
            self._end_paused(closed=True)
        self.study.progress.resumes = resumes
        self._scheduler = self._new_scheduler()

    @property
    def exhausted(self) -> bool:
        progress = self.study.progress
        return progress.stopped or progress.counts.total >= min(self.plan.trials, self.plan.grid)

    def _choice(self, budget: Budget, busy: Container[int]) -> Run | bool:
        """Returns a paused trial that should go on, or else says whether to start a new one."""
        self._closed |= budget.search_seconds <= 0  # For good, even if the deadline moves out.
        if self._closed:
            return False
        scheduler, left, progress = self._scheduler, budget.search_epochs, self.study.progress
        starting = (run.state == "running" and not run.epochs for run in self.history)
        room = math.isinf(left) or scheduler.closing_epochs(sum(starting) + 1) <= left
        more = not self.exhausted and (room or not progress.tries)
        return (progress.paused > 0 and scheduler.to_resume(busy, closing=not more)) or more

    def wants_worker(self, budget: Budget, busy: Container[int]) -> bool:
        return bool(self._choice(budget, busy))

    def is_sampling(
        self, budget: Budget, busy: Container[int], thread: Executor, patience: float
    ) -> bool:
        """Samples the next trial on a `thread`, and says whether that outlasts its `patience`."""
        if self._choice(budget, busy) is not True or self.plan.spec.task.declares_space:
            return False
        if not self._coming:
            self._prepare(min(budget.pace.trial_share, budget.search_seconds))
            self._coming = thread.submit(self.optuna.begin, self._next_number, self._fixed)
        return not wait([self._coming], patience).done

    def next_run(self, budget: Budget, busy: Container[int]) -> Run | None:
        if not isinstance(run := self._choice(budget, busy), Run):
            return self.ask(min(budget.pace.trial_share, budget.search_seconds)) if run else None
        run.state, run.detail = "running", None
        self.on_result(run, "paused")
        return run

    @property
    def _next_number(self) -> int:
        return self.study.progress.counts.total

    @property
    def _fixed(self) -> Params | None:
        return next(iter(self._queued), None)

    @property
    def _queued(self) -> list[Params]:
        enqueued = [each.params for each in self.study.progress.enqueued]
        return [*self.plan.openings[self._next_number :], *enqueued]

    def every_trial(self, database: Database) -> list[dict[str, Any]]:
        """Lists the stored trials and those that wait, as Optuna has them, for an objective."""
        self._stored = self._stored or optuna.Study(self.study.name, database.optuna_storage)
        stored = self._stored.get_trials()
        for trial in stored:
            if run := self.history.by_number.get(trial.number):
                trial.system_attrs |= run.system_attrs
        waiting = enumerate(self._queued, self._next_number)
        stored += [
            frozen_trial(number, TrialState.WAITING, system_attrs={FIXED: params})
            for number, params in waiting
        ]
        return list(map(trial_as_json, stored))

    def _prepare(self, seconds: float) -> None:
        self._seconds = seconds
        for number in self.history.trim(self.plan.sign):
            if self._bounded:
                self.optuna.forget(number)
        inherited = self.plan.warm_start.failures if self.plan.warm_start else ()
        unrefuted = [each for each in inherited if not each.refuted_by(list(self.history))]
        self.optuna.prepare([*reversed(self._suspects), *unrefuted], seconds)

    @cached_property
    def _suspects(self) -> list[Failure]:
        """Tests the latest trials alone, since the older ones were kept for not failing."""
        failed = self.study.progress.counts.failed
        return suspects(self.history.recent(), self.plan.space) if failed else []

    def ask(self, seconds: float = math.inf) -> Run:
        """Starts a trial that should take at most `seconds`. The caller stores it."""
        number, progress, coming = self._next_number, self.study.progress, self._coming
        if not coming:
            self._prepare(seconds)
        params = coming.result() if coming else self.optuna.begin(number, self._fixed)
        run = Run(
            "search", number, number, params, self.plan.trial_seed(number), self.study.extensions
        )
        self.history.by_number[number], self._coming = run, None
        # An Optuna objective's parameters are known only once its first run has ended.
        in_turn = self._prunes or self.plan.spec.task.declares_space
        if self.with_parts(run, self.plan.spec.training.seeds).parts and in_turn:
            run.released = 1
        progress.counts.running += 1
        self.optuna.keep_state(run, sampled=True)
        self.optuna.update(run)
        if number >= len(self.plan.openings) and FIXED in run.system_attrs:
            enqueued = progress.enqueued.pop(0)
            run.user_attrs, run.system_attrs[FIXED] = dict(enqueued.attributes), enqueued.params
            self._warn_of_unused(run, params)
        return run

    def _warn_of_unused(self, run: Run, values: Params) -> None:
        if len(self.plan.enqueued) <= run.number < len(self.plan.openings):
            return  # A warm start's winners are not the user's own choice.
        for name, asked in run.system_attrs.get(FIXED, {}).items():
            if not same(asked, values.get(name, asked)):
                what = f"{name} = {as_text(asked)}"
                self._warn(run, f"an enqueued value was out of range, and not used: {what}")

    def answer(self, run: Run, question: Question) -> Any:
        if (dimension := question.dimension) and dimension.name not in run.params:
            return self._suggest(run, dimension)
        if question.about != "pruning":
            return super().answer(run, question)
        since, advice = self._advice.get(run.number, (0, Continue()))
        if run.last_epoch > since and not isinstance(advice, Stop):
            self._advice[run.number] = run.last_epoch, (advice := self._schedule(run, since))
            self.writes().save_row(run)
        return isinstance(advice, Stop)

    def _suggest(self, run: Run, dimension: Dimension) -> Value | None:
        try:
            self.replan(with_dimension(self.plan, dimension))
        except InputError as error:
            self.apply(run, Stop("crashed", str(error)))
            return None
        self._prepare(self._seconds)
        name, value = dimension.name, self.optuna.suggest(run, dimension)
        value = drawn(run, dimension) if value is None else value
        self._warn_of_unused(run, {name: value})
        run.params = run.params | {name: value}
        if not dimension.choices:
            run.distributions[name] = distribution_to_json(distribution(dimension))
        self.optuna.keep_state(run, sampled=True)
        self.optuna.update(run)
        self.writes().save_params(run)
        return value

    def decide(self, run: Run, report: Report, since: int, failure: Stop | None) -> Decision:
        new = report.epoch.epoch > since
        self.study.progress.tries += new
        self._changed(run)
        judged = new and not (report.final or report.advisory or report.earlier is not None)
        last = run.last_epoch >= self.plan.training.epochs and not self.plan.learns_epochs
        return failure or (self._schedule(run, since) if judged and not last else Continue())

    def _schedule(self, run: Run, since: int) -> Decision:
        plan, progress = self.plan, self.study.progress
        # Where the rungs lie is not known until a trial has run to its end.
        early = plan.learns_epochs and not progress.counts.complete and not self._optunas_pruner
        if early or _MISLEADING in progress.warnings or type(self._scheduler) is Scheduler:
            return Continue()
        if not run.active and run.last_epoch >= max(2, plan.training.epochs / 2):
            return self._inactivity(run)
        decision = self._scheduler.on_report(run, since)
        return self._inactivity(run) if isinstance(decision, Stop) and not run.active else decision

    def judge_parts(self, run: Run) -> Stop | None:
        if not self._prunes or (plan := self.plan).objectives.several or plan.is_defaults(run):
            return None
        return judged(run, self.history.recent(), plan.sign, suite=bool(plan.suite))

    def _changed(self, run: Run) -> None:
        self._scheduler.forget(run)
        self.optuna.update(run)

    def on_note(self, run: Run, note: Note) -> None:
        progress = self.study.progress
        progress.stopped |= note.ends_search
        progress.enqueued += [] if note.enqueued is None else [note.enqueued]
        # Once a trial has had a score, the fault must lie in one branch of the function.
        progress.refused = bool(note.refusal) and (note.stops_study or progress.leader is None)
        super().on_note(run, note)

    def _own_stop(self, run: Run, note: Note) -> Stop:
        if note.refusal:
            return Stop("crashed", note.refusal)
        _, advice = self._advice.get(run.number, (0, None))
        return advice if isinstance(advice, Stop) else Stop("outperformed", note.pruned)

    def deadline(self, run: Run, pace: Pace) -> float:
        return pace.search_ends

    def on_result(self, run: Run, before: str) -> None:
        self._changed(run)
        if run.state == before:
            return
        vars(self).pop("_suspects", None)
        self.study.progress.paused += (run.state == "paused") - (before == "paused")
        if run.state == "paused":
            self._end_paused(closed=False)
        elif run.ended:
            self._advice.pop(run.number, None)
            self._count(run)
            self.optuna.finish(run)
            self._check_trainer(run)

    def _count(self, run: Run) -> None:
        plan, progress, counts = self.plan, self.study.progress, self.study.progress.counts
        counts.running -= 1
        progress.cancelled += run.reason == "cancelled"
        setattr(counts, run.state, getattr(counts, run.state) + 1)
        if run.usable and run.score is not None:
            rank, leader = result_rank(run, plan.scoring), progress.leader
            if leader is None or (rank, -run.number) > (leader.rank, -leader.best.number):
                best = Best(number=run.number, score=run.score, params=run.params)
                best.metrics, best.feasible = finite_metrics(run.metrics), not run.violation
                epoch, policy = plan.scoring.counted(run.epochs), run.policy_keys
                progress.leader = Leader(best=best, rank=rank, epoch=epoch, policy=policy)
        if plan.objectives.several and run.state == "complete" and not run.violation:
            figures = run.figures(plan.objectives)
            progress.front = with_trial(progress.front, run.number, figures, plan.objectives)
        if counts.failed:
            progress.failures = [each for each in self._suspects if each.p_value < SIGNIFICANT]
        if plan.suite and run.state == "complete" and counts.complete <= ORDERED_AFTER:
            self._learn_suite()
        if run.state == "complete":
            self.replan(with_length(plan, run, first=counts.complete == 1))

    def _learn_suite(self) -> None:
        """The order is settled once, since only trials that began alike can be compared early."""
        plan, progress = self.plan, self.study.progress
        complete = [each for each in self.history if each.state == "complete"]
        progress.member_seconds = mean_seconds(complete, len(plan.suite))
        if len(complete) == ORDERED_AFTER:
            # Without a time limit a seeded study must repeat, so the clock has no say.
            costs = progress.member_seconds if plan.spec.budget.time else plan.member_costs
            progress.order = telling_order(complete, costs)

    def _check_trainer(self, run: Run) -> None:
        """Warns of reports that mislead, and fails the study if its trainer is broken."""
        progress, sign = self.study.progress, self.plan.sign
        if run.final and not run.parts and self.plan.spec.search.pruner != "none":
            ended = [t for t in self.history.recent() if t.state == "complete" and t.final]
            last = {t.number: (sign * t.epochs[-1].score,) for t in ended if t.epochs}
            progress.warnings.pop(_MISLEADING, None)
            if misleads(last, {t.number: (sign * (t.score or 0),) for t in ended}):
                progress.warnings[_MISLEADING] = (
                    "The reports of its trials rank them the other way round from their final "
                    "scores, as a loss would beside an accuracy. So the reports prune nothing. To "
                    "save that compute, report the figure that is returned."
                )
        if run.reason == "cancelled" or (progress.leader and not progress.refused):
            return
        recent = [each for each in self.history if each.number >= progress.retried_from]
        if progress.refused:
            self.fail(str(run.detail))
        elif dead := broken_trainer(recent, self.plan.space, sign):
            self.fail(
                f"The trainer seems broken: the first {len(dead)} trials all failed, whatever "
                f"their configuration. Trial {dead[-1].number} ended {dead[-1].reason}: "
                f"{dead[-1].detail}.",
                dead[-1],
            )
        if self.study.state == "failed":
            self.cancel("the study failed")

    def cancel(self, why: str) -> None:
        for run in [each for each in self.history if not each.ended]:
            self.apply(run, Stop("cancelled", why))

    def _end_paused(self, *, closed: bool) -> None:
        for run, stop in (
            self._scheduler.hopeless(closed=closed) if self.study.progress.paused else ()
        ):
            if not run.ended:
                self.apply(run, stop)
        for run in [each for each in self.history if closed and each.state == "paused"]:
            why = f"the search ended while it waited at epoch {run.last_epoch}"
            self.apply(run, Stop("budget", why))

    def next_batch(self, budget: Budget) -> list[Run]:
        if self.study.stage == self.name:
            self._end_paused(closed=True)
            self._conclude()
        self.done = self._closed = True
        return []

    def _conclude(self) -> None:
        study, ended = self.study, list(self.history)
        if study.progress.leader is None:
            last = ended[-1] if ended else None
            why = "No trial finished an epoch in time. Raise the budget, or lower training.steps."
            if last and any(run.reason not in ("budget", "too_slow") for run in ended):
                why = f"No trial gave a usable score. Trial {last.number} ended {last.reason}: "
                why += f"{last.detail}."
            self.fail(why, last)
        elif len(study.progress.leader.runs) < len(self.plan.suite):
            study.progress.leader = None
            last = next((run for run in reversed(ended) if not run.interrupted), ended[-1])
            self.fail(
                f"No trial finished every environment. Trial {last.number} ended {last.reason}: "
                f"{last.detail}. Raise the budget, or lower training.steps."
            )
        elif study.result and not any(t.extension == study.extensions and t.usable for t in ended):
            study.keep_result()
