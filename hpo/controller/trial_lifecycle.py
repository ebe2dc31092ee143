"""Takes a trial through its attempts to its end, whoever trains it.

The driver, the routes for outside workers and `hpo train` each bring events here, and keep only
their own transport and clock. Every step changes the trial in memory, and `save` then stores it.
"""

import math
from typing import TYPE_CHECKING

from hpo.backends.execution import exit_status_of
from hpo.backends.logs import log_tail
from hpo.backends.protocol import ExitStatus
from hpo.config.plan import Plan
from hpo.schemas.run import Ending, Role, Trial
from hpo.search.declared import with_length
from hpo.search.diagnosis import diagnose
from hpo.search.pacing import Pace, overrun
from hpo.storage.home import StudyFolder
from trials.common.contract import Epoch, Report

if TYPE_CHECKING:
    from hpo.search.search import Search
    from hpo.storage.change import Writes

_MOST_STALLS, _MOST_ORPHANED = 5, 20
_TEST_MARGIN = 5
_SAVING_SECONDS = 300
_LOG_LINES = 15


class TrialLifecycle:
    def __init__(self, plan: Plan, search: "Search | None" = None) -> None:
        """Takes the study's `search`. Without one, a trial is diagnosed but never pruned."""
        self._first_plan, self._search = plan, search
        self._advice: dict[int, Ending] = {}
        """It holds why each search trial should be pruned, where its trainer has to do that."""
        self._rewritten: set[tuple[Role, int]] = set()
        """These trials have dropped epochs since they were last saved."""

    @property
    def _plan(self) -> Plan:
        return self._search.plan if self._search else self._first_plan

    def report(self, trial: Trial, report: Report) -> Epoch | None:
        """Records an epoch, and ends the trial if that calls for it. Returns what it recorded."""
        epoch, furthest = report.epoch, trial.reached
        if report.partial:
            trial.seconds += report.seconds
            return None
        if report.checkpoint and epoch.epoch <= trial.resumes_after:
            trial.replayed = 0  # Its checkpoint was lost, so it has begun again.
        trial.checkpoint, trial.device = report.checkpoint, report.device
        regrouped = report.earlier is not None
        if trial.replayed is None and (regrouped or epoch.epoch >= furthest):
            trial.seconds += report.seconds  # Epochs that had to be repeated are not its fault.
        if report.told and (trial.epochs or self._gives_up(epoch)):
            self.tell(trial, epoch)
            return None
        plan, trial.span = self._plan, report.span
        if report.earlier is not None:
            trial.regroup(report.earlier)
            self._rewritten.add((trial.role, trial.number))
        self.supersede(trial, epoch.epoch)
        trial.record(epoch, plan.spec.score, plan.sign, plan.objectives)
        so_far = [each for each in trial.epochs if each.epoch <= epoch.epoch]
        ending = diagnose(so_far, built_in=plan.kind.uses_agent)
        if self._search and trial.role == "search":
            self._search.study.progress.tries += epoch.epoch > furthest
            if ending is None and epoch.epoch > furthest and not (report.told or regrouped):
                ending = self._search.prune(trial, furthest)
                if ending and report.advisory:
                    self._advice[trial.number], ending = ending, None
        if report.told and not ending:
            self.tell(trial, epoch)
        elif ending or report.last:
            self.end(trial, ending or Ending())
        return epoch

    def supersede(self, trial: Trial, epoch: int) -> None:
        """Drops what lost attempts reported from `epoch` on, if this attempt begins there."""
        if trial.drop_superseded(epoch):
            self._rewritten.add((trial.role, trial.number))

    def tell(self, trial: Trial, final: Epoch) -> None:
        """Gives the trial the score that its trainer ended with. `exit` or `end` completes it."""
        if trial.role == "search" and self._gives_up(final):
            trial.score = None
            self.end(
                trial, Ending("outperformed", "it gave the worst possible score, an infinite one")
            )
        elif math.isfinite(final.score):
            trial.tell(final, self._plan.objectives)
        else:
            self.end(trial, Ending("non_finite", f"it ended with the score {final.score}"))

    def _gives_up(self, final: Epoch) -> bool:
        """Says whether the score is infinitely bad, which is how many mark an invalid choice."""
        objectives = self._plan.objectives
        return -math.inf in objectives.merits(objectives.figures(final.score, final.metrics))

    def advice(self, trial: Trial) -> Ending | None:
        return self._advice.get(trial.number) if trial.role == "search" else None

    def exit(self, trial: Trial, status: ExitStatus, detail: str = "") -> None:
        """Closes an attempt, and ends the trial unless the attempt was lost.

        Too many attempts in a row without progress end the trial too.
        """
        if status in ("crashed", "out_of_memory"):
            self.end(trial, Ending(status, detail))
        elif status == "finished":
            reported = trial.epochs or trial.role == "test"
            self.end(trial, Ending() if reported else Ending("crashed", self._silence(trial)))
        elif trial.stalls >= _MOST_STALLS:
            stalled = f"{trial.stalls} attempts in a row made no progress; last, {detail}"
            self.end(trial, Ending("lost", stalled))

    def orphan(self, trial: Trial) -> None:
        """Closes an attempt whose controller was lost, which is seldom the trial's own doing."""
        if trial.stalls:
            trial.stalls, trial.orphaned = trial.stalls - 1, trial.orphaned + 1
        if trial.orphaned >= _MOST_ORPHANED:
            why = f"{trial.orphaned} attempts in a row lost their controller, and made no progress"
            self.end(trial, Ending("lost", why))

    def _silence(self, trial: Trial) -> str:
        said = f"the trainer exited without reporting an epoch; {self._plan.task.how_to_report}"
        return "; ".join([said, *trial.warnings[:1]])

    def fail(self, trial: Trial, error: Exception) -> None:
        """Ends a trial with an error, in settings where no further attempt would be made."""
        status, detail = exit_status_of(error)
        self.exit(trial, "crashed" if status == "lost" else status, detail)

    def hung(self, trial: Trial, silent: float) -> Ending | None:
        """Decides whether a trial has hung, when its current epoch has taken `silent` seconds."""
        limit = self._plan.spec.budget.epoch_time
        if silent <= limit:
            return None
        after = f"after epoch {trial.last_epoch}" if trial.epochs else "from its start"
        return Ending("hung", f"no report came within budget.epoch_time, {limit:g} s, {after}")

    def out_of_time(self, trial: Trial, spent: float, pace: Pace) -> Ending | None:
        """Decides whether the time budget ends a trial, once its study has run `spent` seconds."""
        deadline = pace.search_ends if trial.role == "search" else pace.finalists_end
        if trial.refit:  # There is no test without each window's first seed.
            deadline = pace.refits_end if trial.refit[1] else math.inf
        if trial.role == "test" or spent < deadline:
            return None
        return Ending("budget", f"budget.time left no room for it after epoch {trial.last_epoch}")

    def overdue(self, trial: Trial, silent: float, spent: float, pace: Pace) -> Ending | None:
        """Checks a trial that is training against every limit on its time.

        `silent` is the seconds of its epoch in progress, and `spent` those of its whole study.
        """
        if trial.role == "test":
            return self._test_hung(trial, silent)
        ending = self.hung(trial, silent) or self.out_of_time(trial, spent, pace)
        last = trial.told or trial.last_epoch == self._plan.training.epochs
        if last and silent < _SAVING_SECONDS:
            return ending  # Its trainer is saving, on its way out.
        if trial.refit:  # Only a whole one can trade, so no limit on a trial's time cuts it short.
            return ending
        return ending or overrun(trial, trial.seconds + silent, pace, self._plan)

    def _test_hung(self, test: Trial, silent: float) -> Ending | None:
        plan = self._plan
        usual = max(plan.spec.budget.epoch_time, _TEST_MARGIN * plan.task.test_seconds())
        if silent <= (limit := usual * 2**test.number):
            return None
        return Ending("hung", f"it took over {limit:g} s. Resume the study to give it twice that")

    def end(self, trial: Trial, ending: Ending) -> None:
        if self.advice(trial):
            del self._advice[trial.number]
        if self._search:
            self._search.end(trial, ending)
        else:
            trial.end(ending)

    def save(
        self, writes: "Writes", folder: StudyFolder, trial: Trial, epoch: Epoch | None = None
    ) -> None:
        """Stores the trial with its new `epoch`, and fails a study whose trainer is broken."""
        assert self._search is not None
        if (key := (trial.role, trial.number)) in self._rewritten:
            self._rewritten.remove(key)
            writes.replace_epochs(trial)
        writes.save_trial(trial, epoch)
        if trial.role != "search" or trial.state == "running":
            return
        search, plan, progress = self._search, self._plan, writes.study.progress
        if trial.state == "complete":
            self.replan(writes, with_length(plan, trial, first=progress.counts.complete == 1))
        if progress.refused:
            why = str(trial.detail)
        elif dead := search.broken():
            why = search.broken_sentence(dead) + log_ending(folder, dead[-1])
        else:
            return
        for other in search.abandon():
            writes.save_trial(other)
        writes.study.fail(why)

    def replan(self, writes: "Writes", plan: Plan) -> None:
        assert self._search is not None
        if plan is not self._plan:
            self._search.follow(plan)
            writes.save_plan()


def log_ending(folder: StudyFolder, trial: Trial) -> str:
    """Returns the end of a trial's log, to follow the sentence of a study's error."""
    tail = log_tail(folder.log(trial.role, trial.number), _LOG_LINES)
    shown = "".join(c if c.isprintable() or c == "\n" else " " for c in tail)
    return shown and f"\nThe end of its log:\n{shown}"
