"""Defines how a study's stages read and write it, whether under a lease or under a lock."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from sqlalchemy import Connection

from hpo.schemas.run import Key, Run
from hpo.storage import queries
from hpo.storage.change import Change, Writes
from hpo.storage.study import Study


class Store(ABC):
    study: Study

    @abstractmethod
    def changing(self) -> AbstractContextManager[Change]:
        """Yields a change to the study, whose row is locked meanwhile."""

    @abstractmethod
    def deferred(self) -> Writes:
        """Returns the writes that go with the next commit. Until then, a crash loses them."""

    @abstractmethod
    def once_stored(self, effect: Callable[[], object]) -> None:
        """Holds back an effect, such as deleting a file, that the deferred writes must precede."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]:
        """Yields a connection that sees the deferred writes too."""

    def runs(self, keys: Iterable[Key]) -> list[Run]:
        with self.reading() as connection:
            return [queries.run(connection, self.study, *key) for key in keys]


class Locked(Store):
    """Keeps all within the transaction of one request. Its owner commits that."""

    def __init__(self, change: Change) -> None:
        self.study, self.change = change.study, change
        self.effects: list[Callable[[], object]] = []

    def go_on_in(self, change: Change) -> None:
        """Moves to a later request's transaction, if nothing else has changed the study since."""
        change.study, self.change, self.effects = self.study, change, []

    def changing(self) -> AbstractContextManager[Change]:
        return nullcontext(self.change)

    def deferred(self) -> Change:
        return self.change

    def once_stored(self, effect: Callable[[], object]) -> None:
        self.effects.append(effect)

    def reading(self) -> AbstractContextManager[Connection]:
        return nullcontext(self.change.flushed())
