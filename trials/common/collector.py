"""Keeps the garbage collector from taking a third of the time that libraries need to load."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 50_000


def collect_seldom() -> None:
    """Suits our own programs, whose cycles hold nothing large. It is not for a user's process."""
    gc.set_threshold(_ALLOCATIONS)


@contextmanager
def loading() -> Iterator[None]:
    before = gc.get_threshold()
    collect_seldom()
    try:
        yield
    finally:
        gc.set_threshold(*before)
