"""Holds the configurations that are sampled before a worker asks for them."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial

from hpo.schemas.run import Trial
from trials.common.contract import Params

Suggest = Callable[[int, Sequence[Trial]], Params]

_WORKERS_A_PLACE = 16


def _at_once(work: Callable[[], Params]) -> Future[Params]:
    future = Future[Params]()
    future.set_result(work())
    return future


class Lookahead:
    """It holds one for a few workers. For many it holds several, which share a model's fit."""

    def __init__(self) -> None:
        self.submit: Callable[[Callable[[], Params]], Future[Params]] = _at_once
        """It must run its work in the order given."""
        self._coming: deque[Future[Params]] = deque()
        self._depth = 1

    def __len__(self) -> int:
        return len(self._coming)

    def serve(self, workers: int) -> None:
        self._depth = 1 + workers // _WORKERS_A_PLACE

    def wanted(self, trials_left: int) -> int:
        if len(self._coming) > self._depth // 2:
            return 0
        return max(0, min(self._depth, trials_left) - len(self._coming))

    def add(self, count: int, suggest: Suggest, first: int, history: list[Trial]) -> None:
        """`first` is the number of the study's next trial. Nothing may change `history`."""

        def sample(earlier: list[Future[Params]]) -> Params:
            begun = [Trial(first + at, each.result(), 0) for at, each in enumerate(earlier)]
            return suggest(first + len(begun), [*history, *begun])

        for _ in range(count):
            self._coming.append(self.submit(partial(sample, list(self._coming))))

    def ready(self, patience: float) -> bool:
        return bool(wait([self._coming[0]], patience).done)

    def peek(self) -> Params:
        return self._coming[0].result()

    def take(self) -> None:
        self._coming.popleft()

    def clear(self) -> None:
        while self._coming:
            self._coming.pop().cancel()

    def reorder(self) -> None:
        """Notes that an earlier trial started last. Only among few workers is that repeatable."""
        if self._depth == 1:
            self.clear()
