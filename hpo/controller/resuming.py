"""Learns whether a user's own trainer resumes, and mends an attempt that could not."""

from hpo.backends.protocol import Ended
from hpo.controller.search import Search
from hpo.schemas.run import Key, Run
from trials.common.contract import Report
from trials.common.processes import known_dead

_MOST_RESTARTS = 3


class Resumptions:
    """Watches each run that goes on from its own files, until its first report.

    A trainer is stopped or killed at any moment. It may have saved later epochs, or half a file,
    and a restored backup may lack its files. None of that is its configuration's fault, so such a
    run is trained again from its start.
    """

    def __init__(self, search: Search) -> None:
        self._search, self._folder = search, search.folder
        self._watched: dict[Key, bool] = {}
        """For each such run, whether it was paused."""

    def prepare(self, run: Run, controller: str, *, was_paused: bool) -> None:
        """Settles where the run's next attempt goes on from, and in which folder."""
        attempts = run.attempts
        earlier, attempts.controller = attempts.controller, controller
        if self._search.plan.problem:  # Its checkpoints are named by attempt, and checked.
            return
        source = attempts.folder if attempts.inherits is None else attempts.inherits
        if run.resumes_after and not self._folder.checkpoints(run, source).is_dir():
            attempts.replayed = 0
        # That controller may only be frozen, with its trainer still writing.
        if earlier not in (None, controller) and not known_dead(earlier or ""):
            attempts.folder, attempts.inherits = attempts.folder + 1, source
        if attempts.replayed == 0:
            attempts.inherits = None
        elif run.resumes_after:
            self._watched[run.key] = was_paused

    def accepts(self, run: Run, report: Report) -> bool:
        """Notes a report before it is recorded. It is refused if the trainer skipped epochs."""
        search, plan, epoch = self._search, self._search.plan, report.epoch.epoch
        run.attempts.inherits, was_paused = None, self._watched.pop(run.key, False)
        if run.role != "search" or not report.resumable:
            return True
        # By epoch 2, a trainer that saves after it reports has saved too.
        unseen = search.study.progress.resumes is None and plan.runner.resumes is None
        if unseen and 1 < epoch < plan.training.epochs:
            search.learn_resumes(any(self._folder.checkpoints(run).glob("*")))
        if not was_paused or run.attempts.replayed is not None:
            return True
        if epoch == run.epochs[0].epoch and (len(run.epochs) > 1 or not plan.runner.resumes):
            search.learn_resumes(False)
        # A trainer may report only every few epochs.
        if skipped := epoch > run.last_epoch + run.epochs[0].epoch:
            run.attempts.replayed = 0
        return not skipped

    def failed(self, run: Run, event: Ended) -> bool:
        """Says whether an attempt that has ended could not go on from its files."""
        was_paused, attempts = self._watched.pop(run.key, None), run.attempts
        silent = event.status == "crashed" or (bool(was_paused) and event.status == "finished")
        if failed := was_paused is not None and silent and attempts.restarts < _MOST_RESTARTS:
            attempts.replayed, attempts.restarts = 0, attempts.restarts + 1
        return failed
