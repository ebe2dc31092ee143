"""Defines a stage, which takes its runs through their attempts to their ends.

The two drivers and `hpo train` each bring events here, and keep only
their own transport and clock.
"""

import math
import random
from collections.abc import Callable, Container
from typing import Any, ClassVar

from hpo.analysis.diagnosis import diagnose, unmeasured
from hpo.backends.execution import exit_status_of
from hpo.backends.logs import log_tail
from hpo.backends.protocol import Ended, ExitStatus
from hpo.config.plan import Plan
from hpo.controller.budget import Budget, Pace
from hpo.schemas.documents import Stage as StageName
from hpo.schemas.run import Continue, Decision, Pause, Run, Stop
from hpo.storage.change import Writes
from hpo.storage.home import StudyFolder
from hpo.storage.study import Study
from trials.common.contract import Epoch, Report, Value
from trials.common.errors import printable
from trials.common.space import Dimension
from trials.runners.runner import MOST_WARNINGS, Note, Question, warning_subject

_MOST_STALLS, _MOST_ORPHANED = 5, 20
_SAVING_SECONDS = 300
_LOG_LINES = 15


class Stage:
    """Diagnoses its runs and stores them. Subclasses say which runs there are."""

    name: ClassVar[StageName] = "search"
    message: str | None = None

    def __init__(self, study: Study, folder: StudyFolder, writes: Callable[[], Writes]) -> None:
        self.study, self.folder, self.writes = study, folder, writes
        self.done = False

    @property
    def plan(self) -> Plan:
        return self.study.plan

    def wants_worker(self, budget: Budget, busy: Container[int]) -> bool:
        """Says whether it has a `next_run`. The `busy` runs have yet to leave their workers."""
        return False

    def next_run(self, budget: Budget, busy: Container[int]) -> Run | None:
        """Returns a new run or a paused one, for a worker that is free now."""
        return None

    def next_batch(self, budget: Budget) -> list[Run]:
        """Once all of its runs have ended, returns further ones, or else becomes `done`."""
        self.done = True
        return []

    def kept(self) -> list[Run]:
        """Returns the ended runs whose files the study needs, once this stage is done."""
        return []

    def on_report(self, run: Run, report: Report) -> Decision:
        """Records a report, decides what it means for the run, and stores both."""
        epoch, since = report.epoch, run.reached
        if report.partial:
            run.seconds += report.seconds
            return Continue()
        run.account_for(report)
        if report.final and (run.epochs or self._gives_up(epoch)):
            return self.apply(run, self.take_final(run, epoch))
        run.span = report.span
        if report.earlier is not None:
            run.epochs, run.attempts.furthest = list(report.earlier), 0
        rewritten = run.drop_superseded(epoch.epoch) or report.earlier is not None
        run.revise(report.revised)
        run.record(epoch, self.plan.scoring)
        if rewritten or report.revised:
            self.writes().replace_epochs(run)
        so_far = [each for each in run.epochs if each.epoch <= epoch.epoch]
        failure = diagnose(so_far, built_in=bool(self.plan.problem))
        decision = self.decide(run, report, since, failure)
        if isinstance(decision, Continue) and (report.final or report.last):
            decision = self.take_final(run, epoch) if report.final else Stop()
        return self.apply(run, decision, epoch)

    def decide(self, run: Run, report: Report, since: int, failure: Stop | None) -> Decision:
        """Judges a run that has just reported, and had reached the epoch `since` before."""
        return failure or Continue()

    def take_final(self, run: Run, final: Epoch) -> Decision:
        """Gives the run the score that its trainer ended with."""
        if run.serves == "search" and self._gives_up(final):
            run.score = None
            return Stop("outperformed", "it gave the worst possible score, an infinite one")
        if not math.isfinite(final.score):
            return Stop("non_finite", f"it ended with the score {final.score}")
        run.record_final(final, self.plan.objectives)
        return Continue()

    def _gives_up(self, final: Epoch) -> bool:
        """Says whether the score is infinitely bad, which is how many mark an invalid choice."""
        objectives = self.plan.objectives
        return -math.inf in objectives.merits(objectives.figures(final.score, final.metrics))

    def apply(self, run: Run, decision: Decision, epoch: Epoch | None = None) -> Decision:
        """Moves the run to the state that a decision calls for, and stores it with its `epoch`."""
        before = run.state
        if isinstance(decision, Stop):
            ending = decision if decision.reason else self._completion(run)
            if run.parts and run.trains:
                self._end_part(run, run, ending)
            else:
                run.end(ending)
        elif isinstance(decision, Pause):
            run.state, run.detail = "paused", decision.evidence
        self.writes().save_run(run, epoch)
        self.on_result(run, before)
        return decision

    def on_result(self, run: Run, before: str) -> None:
        """Takes note of a run that has changed, and was in the state `before`."""

    def with_parts(self, run: Run, seeds: int = 1) -> Run:
        """Gives a new run the further ones that its score needs, all of them free to begin."""
        costs = self.plan.member_costs if self.plan.suite else [1.0]
        order = self.study.progress.order or sorted(range(len(costs)), key=costs.__getitem__)
        if parts := self.plan.parts(run.seed, order, seeds):
            for part in parts:
                part.cost = (self.study.progress.member_seconds or costs)[part.env]
            run.parts, run.released, run.env, parts[0].key = parts, len(parts), order[0], run.key
        return run

    def on_part(self, run: Run, part: Run) -> None:
        """Takes note that one of a run's further parts has ended."""
        before = run.state
        self._end_part(run, part, Stop(part.reason, part.detail))
        self.writes().save_run(run)
        self.on_result(run, before)

    def _end_part(self, run: Run, part: Run, ending: Stop) -> None:
        """Ends the run too, if that part was stopped. A run's first part is the run itself."""
        if not ending.reason:
            run.record_part(part)
            if not run.trains:
                self._go_on(run)
            return
        suite = self.plan.suite
        where = [f"in {suite[part.env]}"] if suite else []
        where += [f"on seed {part.seed}"] * (part.seed != run.seed)
        run.end(Stop(ending.reason, ", ".join([*where, ending.evidence or ""])))
        if len(run.policy_keys) < len(suite) and run.role != "search":
            run.score = None  # That of a few environments must not stand for them all.

    def _go_on(self, run: Run) -> None:
        """Once the released parts have ended, completes or stops a run, or releases more."""
        run.join_parts(self.plan.objectives)
        if (done := len(run.scored_parts)) == len(run.parts):
            run.end(self._completion(run))
        elif done == run.released:
            if stop := self.judge_parts(run):
                run.end(stop)
            run.released = min(2 * done, len(run.parts))

    def judge_parts(self, run: Run) -> Stop | None:
        """Decides whether a run gets further parts, once those that it was allowed have ended."""
        return None

    def _completion(self, run: Run) -> Stop:
        plan = self.plan
        if (counted := plan.scoring.counted(run.epochs)) and not counted.active:
            return self._inactivity(run)
        judged = run.role in ("search", "finalist") and run.usable
        return (judged and unmeasured(run.figures(plan.objectives), plan.objectives)) or Stop()

    def _inactivity(self, run: Run) -> Stop:
        counted = run.epochs if self.plan.spec.score == "best" else run.epochs[-1:]
        why = self.plan.problem.inactivity(counted) if self.plan.problem else "it was idle"
        return Stop("inactive", f"by epoch {run.last_epoch} {why}")

    def on_note(self, run: Run, note: Note) -> None:
        self.study.progress.counts_from_zero |= note.counts_from_zero
        self.study.progress.user_attrs |= note.study_attributes
        run.user_attrs |= note.attributes
        if note.warning:
            self._warn(run, note.warning)
        ended = note.refusal or note.pruned
        self.apply(run, self._own_stop(run, note) if ended else Continue())

    def _own_stop(self, run: Run, note: Note) -> Stop:
        return Stop("crashed", note.refusal or note.pruned)  # Its last report is no whole score.

    def _warn(self, run: Run, warning: str) -> None:
        warning, known = printable(warning), self.study.progress.warnings
        subject = warning_subject(warning)
        if subject not in map(warning_subject, run.warnings):
            run.warnings = [*run.warnings, warning][:MOST_WARNINGS]
        if subject not in known and len(known) < MOST_WARNINGS:
            known[subject] = f"In trial {run.trial}, {warning}"

    def answer(self, run: Run, question: Question) -> Any:
        """Answers an objective, which after the search gets its trial's values and no pruning."""
        if question.dimension:
            known = run.params.get(question.dimension.name)
            return drawn(run, question.dimension) if known is None else known
        return self.study.progress.user_attrs if question.about == "study_attributes" else False

    def on_ended(self, run: Run, event: Ended, silent: float) -> None:
        """Closes an attempt whose job has ended, `silent` seconds after its last report."""
        if not event.interrupted:
            run.seconds, run.outcome = run.seconds + silent, event.outcome
        self.on_exit(run, "lost" if event.interrupted else event.status, event.detail)

    def on_exit(self, run: Run, status: ExitStatus, detail: str = "") -> None:
        """Closes an attempt, and ends the run unless it was lost and another may yet succeed."""
        if status in ("crashed", "out_of_memory"):
            self.apply(run, Stop(status, detail))
        elif status == "finished" and (run.epochs or run.role == "test"):
            self.apply(run, Stop())
        elif status == "finished":
            said = (
                f"the trainer exited without reporting an epoch; {self.plan.runner.how_to_report}"
            )
            self.apply(run, Stop("crashed", "; ".join([said, *run.warnings[:1]])))
        elif (stalls := run.attempts.stalls) >= _MOST_STALLS:
            stalled = f"{stalls} attempts in a row made no progress; last, {detail}"
            self.apply(run, Stop("lost", stalled))

    def on_error(self, run: Run, error: Exception) -> None:
        """Ends a run with an error, where no further attempt would be made."""
        status, detail = exit_status_of(error)
        self.on_exit(run, "crashed" if status == "lost" else status, detail)

    def on_orphaned(self, run: Run) -> None:
        """Closes an attempt whose controller was lost, which is seldom the run's own doing."""
        if (attempts := run.attempts).stalls:
            attempts.stalls, attempts.orphaned = attempts.stalls - 1, attempts.orphaned + 1
        if attempts.orphaned >= _MOST_ORPHANED:
            why = (
                f"{attempts.orphaned} attempts in a row lost their controller, and made no progress"
            )
            self.apply(run, Stop("lost", why))

    def deadline(self, run: Run, pace: Pace) -> float:
        """Returns the second of the study's running time at which the run must end."""
        return math.inf

    def out_of_time(self, run: Run, pace: Pace) -> Stop | None:
        if self.study.seconds < self.deadline(run, pace):
            return None
        return Stop("budget", f"budget.time left no room for it after epoch {run.last_epoch}")

    def hung(self, run: Run, silent: float) -> Stop | None:
        """Decides whether a run has hung, when its current epoch has taken `silent` seconds."""
        times = self.plan.runner.patience
        if silent <= (limit := times * self.plan.spec.budget.epoch_time):
            return None
        key = f"{times} times " * (times > 1) + "budget.epoch_time"
        after = f"after epoch {run.last_epoch}" if run.epochs else "from its start"
        return Stop("hung", f"no report came within {key}, {limit:g} s, {after}")

    def overdue(self, run: Run, silent: float, pace: Pace) -> Stop | None:
        """Checks a run that is training against every limit on its time."""
        stop = self.hung(run, silent) or self.out_of_time(run, pace)
        last = run.final or run.last_epoch == self.plan.training.epochs
        # Only a whole run is of use after the race, and a trainer may be saving on its way out.
        if run.role not in ("search", "finalist", "part") or (last and silent < _SAVING_SECONDS):
            return stop
        return stop or pace.overrun(run, run.seconds + silent, self.plan)

    def fail(self, why: str, run: Run | None = None) -> None:
        """Fails the study, and shows the end of the log of the `run` that is the cause."""
        tail = log_tail(self.folder.log(*run.key), _LOG_LINES) if run else ""
        shown = "".join(c if c.isprintable() or c == "\n" else " " for c in tail)
        self.study.fail(why + (shown and f"\nThe end of its log:\n{shown}"))


def drawn(run: Run, dimension: Dimension) -> Value:
    return dimension.value_at(random.Random(f"{run.seed} {dimension.name}").random())
