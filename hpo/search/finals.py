"""Plans the reruns that follow the search: the finalists', and those that measure the gain."""

import statistics
from collections.abc import Iterable

from hpo.config.plan import Plan
from hpo.schemas.run import Trial
from hpo.search.cost import full_seconds
from hpo.search.finalists import Winner, choose_finalists, choose_winner, plan_reruns
from hpo.search.race import Race, Room, entrant_count, repeats_itself, whole
from hpo.storage.study import Study

_MOST_FURTHER_SEEDS = 10


class Finals:
    """Holds the entrants and reruns of a study's latest extension. The caller stores new reruns."""

    def __init__(
        self,
        study: Study,
        entrants: Iterable[Trial] = (),
        runs: Iterable[Trial] = (),
        made: int = 0,
    ) -> None:
        """Takes the number of reruns `made` so far, in every extension."""
        self._study, self._made = study, made
        self.entrants, self.runs = list(entrants), list(runs)

    @property
    def _plan(self) -> Plan:
        return self._study.plan

    @property
    def _raced(self) -> list[Trial]:
        """Returns the reruns that choose the winner."""
        first = self._study.progress.further_from
        return [run for run in self.runs if first is None or run.number < first]

    @property
    def defaults(self) -> Trial | None:
        return next(filter(self._plan.is_defaults, self.entrants), None)

    def open(self, trials: list[Trial], defaults: Trial | None, room: Room) -> list[Trial]:
        """Chooses the entrants among the search's `trials`, and returns their first reruns."""
        plan, self.runs, self._study.progress.further_from = self._plan, [], None
        seconds = statistics.fmean(full_seconds(t, plan) for t in choose_finalists(trials, plan))
        self.entrants = choose_finalists(trials, plan, entrant_count(room.runs(seconds), plan))
        if defaults and not self.defaults:
            self.entrants.insert(1, defaults)  # If time runs short, these two matter most.
        return self._add(self.entrants * (1 if plan.races else plan.spec.finalists.seeds))

    def next_entrant(self, room: Room) -> Trial | None:
        """Returns the entrant that the race wants another seed of, if any."""
        if not self._plan.races or self._study.progress.further_from is not None:
            return None
        return Race(self.entrants, self.runs, self._plan).next_entrant(room)

    def rerun(self, entrant: Trial) -> Trial:
        return self._add([entrant])[0]

    def further(self, room: Room) -> list[Trial]:
        """Fixes the winner, and returns the reruns that compare it with the defaults.

        There are none where a test will do that, or where they have been made already.
        """
        plan, progress, defaults = self._plan, self._study.progress, self.defaults
        if not (plan.further_runs and defaults) or progress.further_from is not None:
            return []
        progress.further_from, winner = self._made, self.winner().source
        if winner is defaults or not self.runs_of(defaults) or self.exact:
            return []
        pair, seeds = [winner, defaults], plan.further_runs // 2
        if plan.races and not plan.spec.budget.trials and plan.spec.budget.time:
            fitting = room.runs(max(full_seconds(each, plan) for each in pair)) / 2
            seeds = int(max(2, min(fitting, _MOST_FURTHER_SEEDS)))
        return self._add(pair * seeds)

    @property
    def exact(self) -> bool:
        """Says whether the entrants score the same on any seed."""
        return repeats_itself(self.entrants, self._raced, self._plan)

    def winner(self) -> Winner:
        return choose_winner(self.entrants, self._raced, self._plan)

    def runs_of(self, entrant: Trial, *, further: bool = False) -> list[Trial]:
        """Returns an entrant's whole reruns: those of the race, or else the `further` ones."""
        runs = self.runs[len(self._raced) :] if further else self._raced
        return [run for run in runs if run.source == entrant.number and whole(run)]

    def _add(self, sources: list[Trial]) -> list[Trial]:
        added = plan_reruns(sources, self._plan, first=self._made, extension=self._study.extensions)
        self._made += len(added)
        self.runs += added
        return added
