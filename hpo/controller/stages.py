"""Takes a study from its search, through the finalists, any refits and the test, to its end."""

from collections.abc import Iterable
from typing import Any

from hpo.controller import cleanup, conclusion
from hpo.controller.restoring import is_intact
from hpo.controller.trial_lifecycle import log_ending
from hpo.reporting.formatter import formatter_for
from hpo.schemas.run import Role, Trial
from hpo.search.finalists import Winner
from hpo.search.finals import Finals
from hpo.search.history import ELITE, RECENT
from hpo.search.race import Room
from hpo.search.refits import plan_refits, whole_refits
from hpo.search.search import Search
from hpo.storage import queries
from hpo.storage.change import Change
from hpo.storage.home import Home
from hpo.storage.leases import Lease


class Stages:
    """Tracks a study's stage and its trials.

    All of its state is rebuilt from the database, so any controller can go on from any point.
    """

    def __init__(self, lease: Lease, home: Home) -> None:
        self._lease, self._home, self._folder = lease, home, home.study(lease.study.uid)
        self._study = study = lease.study
        with lease.database.reading() as connection:
            history = queries.history(connection, study, recent=RECENT, elite=ELITE)
            reruns = list(queries.every_trial(connection, study, "finalist"))
            refits = list(queries.every_trial(connection, study, "refit"))
            self.refits = [trial for trial in refits if trial.extension == study.extensions]
            tests = list(queries.every_trial(connection, study, "test"))
            latest = [trial for trial in reruns if trial.extension == study.extensions]
            sources = dict.fromkeys(run.source for run in latest if run.source is not None)
            entrants = [queries.trial(connection, study, "search", n) for n in sources]
        self.search = Search(study, history)
        self.finals = Finals(study, entrants, latest, made=len(reruns))
        self._next_test = len(tests)
        self._first_refit = len(refits) - len(self.refits)
        self._may_refit_again = True
        everything = [*self.search.history, *self.finals.runs, *self.refits, *tests]
        self.unfinished = [
            trial for trial in everything if trial.state == "running" and not trial.set_aside
        ]
        """These trials were running when the study was loaded, so each needs a further attempt."""

    def winner(self) -> Winner:
        return self.finals.winner()

    def tested(self) -> list[Trial]:
        """Returns the trials whose checkpoints the test trades with."""
        windows = self._whole_refits()[:-1]
        return [run for runs in windows for run in runs] or self.winner().runs

    def _whole_refits(self) -> list[list[Trial]]:
        return whole_refits(self.refits, self._study.plan.task.refits)

    @property
    def message(self) -> str | None:
        """Says what the study is doing, once its search is over."""
        if self._study.stage == "finalists" and self._study.progress.further_from is not None:
            return "Comparing the winner with the defaults on further seeds"
        return {
            "finalists": f"Training {len(self.finals.entrants)} finalists again on fresh seeds",
            "refits": "Training the winner afresh before each window of the test",
            "test": "Testing the winner on what the search never saw",
        }.get(self._study.stage)

    def advance(self, room: Room) -> list[Trial]:
        """Moves on from a stage that has no trial left to run, and returns the next trials."""
        with self._lease.changing() as change:
            added = self._next_stage(change, room)
            for trial in added:
                change.add_trial(trial)
            if added:
                self._study.message = self.message
        self.clean_up()
        return added

    def _next_stage(self, change: Change, room: Room) -> list[Trial]:
        study, plan = self._study, self._study.plan
        if study.progress.restoring:
            state, message = study.progress.restoring
            study.state, study.message, study.progress.restoring = state, message, None
            study.stage = "done" if state == "finished" else study.stage
        elif study.progress.leader is None:
            study.fail(self._nothing_scored())
        elif not plan.finalist_runs:
            self._finish()
        elif study.result and self._adds_nothing():
            study.finish(
                "The extension finished no new trial or no rerun, so the earlier result stands. "
                "If it ran out of time, raise budget.time."
            )
        elif study.stage == "search":
            study.stage = "finalists"
            return self.finals.open(list(self.search.history), self._defaults(change), room)
        elif further := self.finals.further(room):
            return further
        elif not all(self._whole_refits()):
            return self._next_refits()
        elif plan.kind.uses_agent:  # A test that failed is made again.
            study.stage, source = "test", self.winner().source
            return [
                Trial(self._next_test, source.params, 0, "test", study.extensions, source.number)
            ]
        else:
            study.result = conclusion.result_of(study, self.finals)
            self._finish(self.winner().policy)
        return []

    def _defaults(self, change: Change) -> Trial | None:
        """Returns the search's trial of the defaults, which a long history may have let go."""
        study, plan = self._study, self._study.plan
        number = plan.openings.index(plan.defaults) if plan.defaults else None
        if number is None or number >= study.progress.counts.total:
            return None
        return queries.trial(change.flushed(), study, "search", number)

    def _next_refits(self) -> list[Trial]:
        """Plans them all at first. Later it plans again those that broke on every seed, once."""
        study, plan, source = self._study, self._study.plan, self.winner().source
        numbering = {"first": self._first_refit + len(self.refits), "extension": study.extensions}
        missing = [index for index, runs in enumerate(self._whole_refits()) if not runs]
        if not self.refits:
            added = plan_refits(source, plan, missing, seeds=plan.spec.finalists.seeds, **numbering)
        elif self._may_refit_again:
            added = plan_refits(source, plan, missing, seeds=1, **numbering)
            self._may_refit_again = False
        else:
            last = [run for run in self.refits if run.refit and run.refit[0] == missing[0]][-1]
            why = f"Refit {missing[0] + 1} of {plan.task.refits} could not be trained on any seed."
            why += f" The last ended {last.reason}: {last.detail}."
            study.fail(why + log_ending(self._folder, last))
            return []
        study.stage, self.refits = "refits", self.refits + added
        return added

    def conclude(self, change: Change, test: Trial, outcome: dict[str, Any] | None) -> None:
        study = self._study
        if outcome is None:
            why = f"The test could not be run: {test.detail}."
            study.fail(why + log_ending(self._folder, test))
            return
        winner, refitted = self.winner(), self._whole_refits()[-1:]
        study.result = conclusion.result_of(
            study, self.finals, refitted[0] if refitted else (), outcome.get("compared")
        )
        test.outcome = outcome.get("curves")
        formatter_for(study.plan.kind.name).conclude(
            study.result, outcome["test"], study, self._home, change.flushed()
        )
        pooled = refitted[0] if refitted else winner.runs
        self._finish(*pooled if study.plan.task.pools_seeds else [winner.policy])
        study.progress.test = test.number

    def clean_up(self) -> None:
        """Deletes unneeded checkpoints. Call it only while no worker has a trial of the study."""
        running = [trial for trial in self.search.history if trial.state == "running"]
        reruns = [] if self._study.stage == "done" else [*self.finals.runs, *self.refits]
        policy = self._stored(cleanup.policy_trials(self._study))
        cleanup.remove_unneeded(self._folder, self._study, [*policy, *running, *reruns])

    def damaged(self) -> list[Trial]:
        """Returns the ended trials whose files the next stage will read, but cannot."""
        study, finals, needed = self._study, self.finals, []
        if study.stage != "search" and finals.entrants and not study.progress.restoring:
            winner = self.winner()
            needed = [winner.policy]
            if study.plan.kind.uses_agent:
                compared = finals.runs_of(finals.defaults) if finals.defaults else []
                refits = [run for runs in self._whole_refits() for run in runs]
                needed = [*winner.runs, *compared, *refits]
        elif study.progress.restoring or not study.plan.finalist_runs:
            needed = self._stored(study.policy_trials)
        distinct = {(trial.role, trial.number): trial for trial in needed if trial.epochs}
        return [trial for trial in distinct.values() if not is_intact(self._folder, trial)]

    def _stored(self, keys: Iterable[tuple[Role, int]]) -> list[Trial]:
        with self._lease.database.reading() as connection:
            return [queries.trial(connection, self._study, *key) for key in keys]

    def _adds_nothing(self) -> bool:
        """Says whether an extension has nothing as sound as the result that it would replace."""
        if self._study.stage != "search":
            return not any(run.usable and not run.interrupted for run in self.finals.runs)
        latest = self._study.extensions
        return not any(trial.extension == latest and trial.usable for trial in self.search.history)

    def _finish(self, policy: Trial | None = None, *pooled: Trial) -> None:
        self._study.finish()
        self._study.progress.policy = (policy.role, policy.number) if policy else None
        self._study.progress.pooled = [trial.number for trial in pooled]

    def _nothing_scored(self) -> str:
        ended = list(self.search.history)
        if not ended or all(trial.reason in ("budget", "too_slow") for trial in ended):
            why = "No trial finished an epoch in time. Raise the budget, or lower training.steps."
        else:
            last = ended[-1]
            why = f"No trial gave a usable score. Trial {last.number} ended {last.reason}: "
            why += f"{last.detail}."
        return why + (log_ending(self._folder, ended[-1]) if ended else "")
