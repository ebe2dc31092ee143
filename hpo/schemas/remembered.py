"""Caches a function of objects that never change but cannot be hashed, such as parameters."""

from collections.abc import Callable
from typing import Generic, TypeVar

Given = TypeVar("Given")
Found = TypeVar("Found")

_MOST = 2_000


class Remembered(Generic[Given, Found]):
    def __init__(self, function: Callable[[Given], Found]) -> None:
        self._function = function
        self._found: dict[int, tuple[Given, Found]] = {}
        """Holding each object keeps its id from being given to another."""

    def __call__(self, given: Given) -> Found:
        if (known := self._found.get(id(given))) is None:
            if len(self._found) >= _MOST:
                self._found = {}
            known = self._found[id(given)] = given, self._function(given)
        return known[1]
