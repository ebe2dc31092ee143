"""Repeats the service's chores, each on a thread of its own."""

import logging
import threading
from collections.abc import Callable

from hpo.schemas.errors import UnavailableError

_log = logging.getLogger(__name__)

_SECONDS_AFTER_FAILING = 10


def start_chore(chore: Callable[[], object], seconds: float, stopping: threading.Event) -> None:
    threading.Thread(target=_repeat, args=[chore, seconds, stopping], daemon=True).start()


def _repeat(chore: Callable[[], object], seconds: float, stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            chore()
        except UnavailableError:
            pass  # The controller says so, once.
        except Exception:
            _log.exception("A background task failed, and will be tried again")
            stopping.wait(_SECONDS_AFTER_FAILING)
        stopping.wait(seconds)
