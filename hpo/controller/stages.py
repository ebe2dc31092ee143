"""A study's way from its search, through the finalists and the test, to its end."""

from typing import Any

from hpo.backends.logs import log_tail
from hpo.controller import cleanup, conclusion
from hpo.domain.documents import EpisodesResult
from hpo.domain.home import StudyFolder
from hpo.domain.trial import Trial
from hpo.search.finalists import Winner, choose_finalists, choose_winner, plan_reruns
from hpo.search.history import ELITE, RECENT
from hpo.search.search import Search
from hpo.store import queries, seals
from hpo.store.change import Change
from hpo.store.leases import Lease
from trials.bars.series import Bars

_LOG_LINES = 15


class Stages:
    """All of it is rebuilt from the database, so any controller can go on from any point."""

    def __init__(self, lease: Lease, folder: StudyFolder) -> None:
        self._lease, self._folder = lease, folder
        self._study = study = lease.study
        with lease.database.reading() as connection:
            history = queries.history(connection, study, recent=RECENT, elite=ELITE)
            reruns = list(queries.every_trial(connection, study, "finalist"))
            tests = list(queries.every_trial(connection, study, "test"))
            self.reruns = [trial for trial in reruns if trial.round == study.round]
            sources = dict.fromkeys(run.source for run in self.reruns if run.source is not None)
            self._finalists = [queries.trial(connection, study, "search", n) for n in sources]
        self.search = Search(study, history)
        self._next_rerun, self._next_test = len(reruns), len(tests)
        everything = [*self.search.history, *self.reruns, *tests]
        self.unfinished = [trial for trial in everything if trial.state == "running"]
        """As they were found: each needs a further attempt."""

    def winner(self) -> Winner:
        return choose_winner(self._finalists, self.reruns, self._study.plan)

    def advance(self) -> list[Trial]:
        """Call when the search is over and no trial is left to run. Returns the next ones."""
        study, plan = self._study, self._study.plan
        added: list[Trial] = []
        with self._lease.changing() as change:
            if study.tally.leader is None:
                self.fail(self._nothing_scored(), list(self.search.history))
            elif not plan.finalist_runs:
                self._finish()
            elif study.result and self._adds_nothing():
                study.state = "finished"
                study.message = (
                    "The extension finished no new trial or no rerun, so the earlier result "
                    "stands. If it ran out of time, raise budget.time."
                )
            elif not self.reruns:
                self._finalists = choose_finalists(self.search.history, plan)
                added = plan_reruns(
                    self._finalists, plan, first=self._next_rerun, round=study.round
                )
                self.reruns = list(added)
                study.message = f"Training {len(self._finalists)} finalists again on fresh seeds"
            elif plan.spec.built_in:
                source = self.winner().source
                added = [
                    Trial(self._next_test, source.params, 0, "test", study.round, source.number)
                ]
                study.message = "Testing the winner on what the search never saw"
            else:
                study.result = conclusion.result_of(study, self.winner())
                self._finish(self.winner().policy)
            for trial in added:
                change.add_trial(trial)
        self.clean_up()
        return added

    def conclude(self, change: Change, test: Trial, outcome: dict[str, Any] | None) -> None:
        """The seal counts as broken in the same transaction that lets anyone see the result."""
        study, market = self._study, self._study.plan.market
        if outcome is None:
            self.fail(f"The test could not be run: {test.detail}.", [test])
            return
        if market:
            sealed = Bars.load(self._folder.all_bars)[market.test_start :]
            earlier = seals.break_seal(change.connection, sealed)
            test.outcome = outcome["curves"]
            study.result = conclusion.tested_result(study, self.winner(), outcome, earlier)
        else:
            study.result = conclusion.result_of(study, self.winner())
            study.result.test = EpisodesResult(**outcome["test"])
        self._finish(self.winner().policy)

    def fail(self, why: str, evidence: list[Trial]) -> None:
        """Within a transaction. The error ends with the log of the last of `evidence`."""
        last = evidence[-1] if evidence else None
        if last and (tail := log_tail(self._folder.log(last.role, last.number), _LOG_LINES)):
            shown = "".join(c if c.isprintable() or c == "\n" else " " for c in tail)
            why += f"\nThe end of its log:\n{shown}"
        self._study.state, self._study.error, self._study.message = "failed", why, None

    def clean_up(self) -> None:
        """Only while no worker has one of the study's trials."""
        running = [trial for trial in self.search.history if trial.state == "running"]
        reruns = [] if self._study.state == "finished" else self.reruns
        cleanup.remove_unneeded(self._folder, self._study, [*running, *reruns])

    def _adds_nothing(self) -> bool:
        """Whether an extension has nothing as sound as the result that it would replace."""
        if self.reruns:
            return not any(run.usable and not run.interrupted for run in self.reruns)
        latest = self._study.round
        return not any(trial.round == latest and trial.usable for trial in self.search.history)

    def _finish(self, policy: Trial | None = None) -> None:
        self._study.state, self._study.message = "finished", None
        self._study.tally.policy = (policy.role, policy.number) if policy else None

    def _nothing_scored(self) -> str:
        ended = list(self.search.history)
        if not ended or all(trial.reason in ("budget", "too_slow") for trial in ended):
            return "No trial finished an epoch in time. Raise the budget, or lower training.steps."
        last = ended[-1]
        return (
            f"No trial gave a usable score. Trial {last.number} ended {last.reason}: {last.detail}."
        )
