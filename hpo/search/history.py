"""Keeps the bounded part of a study's past that samplers and pruners read."""

from collections.abc import Iterable, Iterator

from hpo.schemas.run import Trial

RECENT = 300
ELITE = 100


class History:
    """Holds the running, the most recent and the best trials, in the order of their numbers."""

    def __init__(self, trials: Iterable[Trial], sign: int) -> None:
        self._sign = sign
        self._trials = {trial.number: trial for trial in sorted(trials, key=lambda t: t.number)}

    def __iter__(self) -> Iterator[Trial]:
        return iter(self._trials.values())

    def get(self, number: int) -> Trial | None:
        return self._trials.get(number)

    def recent(self) -> list[Trial]:
        """Returns the latest and the running trials, which are the same after a restart."""
        first = next(reversed(self._trials), 0) - RECENT
        return [each for each in self if each.number > first or each.state == "running"]

    def repeatable(self, latest: int | None) -> list[Trial]:
        """Returns the trials that a restart would load too, however the `latest` one has ended."""
        first = next(reversed(self._trials), 0) - RECENT
        complete = [each for each in self if each.state == "complete" and each.number != latest]
        complete.sort(key=lambda each: -self._sign * (each.score or 0))
        elite = {each.number for each in complete[: ELITE - 1]}
        return [each for each in self if each.number > first or each.number in elite]

    def add(self, trial: Trial) -> None:
        self._trials[trial.number] = trial
        if len(self._trials) <= RECENT:
            return
        complete = [each for each in self if each.state == "complete"]
        complete.sort(key=lambda each: -self._sign * (each.score or 0))
        elite = {each.number for each in complete[:ELITE]}
        self._trials = {
            number: each
            for number, each in self._trials.items()
            if number > trial.number - RECENT or number in elite or each.state == "running"
        }
