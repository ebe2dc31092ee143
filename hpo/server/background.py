"""Runs the controller in a process beside the API, as `python -m hpo.server.background`.

It has its own process so that no slow page can cost it a lease. Its argument is the pipe on which
its supervisor hears from it, and it leaves when its standard input ends.
"""

import json
import logging
import os
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from trials.common.collector import collect_seldom

if __name__ == "__main__":
    collect_seldom()

from hpo.server.chores import start_chore
from hpo.server.supervisor import BLOCKED, WELL
from hpo.service.context import Context
from hpo.service.running import clear_leftovers, start_controller
from hpo.sweeps import endings
from hpo.sweeps.schedules import Scheduler
from trials.common.errors import InputError

_log = logging.getLogger(__name__)

_CHORE_SECONDS = 1.0
_CLEARING_SECONDS = 10.0
_SAVING_SECONDS = 0.5


def _beat(sign: bytes) -> None:
    with suppress(OSError):  # The supervisor is frozen, or has gone.
        os.write(int(sys.argv[1]), sign)


def _wait_for_hang_up(stopping: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    stopping.set()


def _control(context: Context, workers: int | None, stopping: threading.Event) -> None:
    """Drives studies until it must stop, or the operator's file calls for other workers."""
    controller, said = None, ""
    while controller is None:
        try:
            placement = context.operator.placement
            controller = start_controller(context, workers)
        except InputError as error:  # The database or the cluster may only be starting too.
            _beat(BLOCKED)
            if said != (said := str(error)):
                _log.warning("%s", said)
            if stopping.wait(_CHORE_SECONDS):
                return
    with closing(controller):
        while not stopping.is_set():
            controller.step()
            _beat(BLOCKED if controller.outage else WELL)
            controller.limits = context.limits
            if context.operator.placement != placement:
                time.sleep(_SAVING_SECONDS)  # An editor may have written only half of the file.
                if context.operator.placement != placement:
                    return


def main() -> None:
    logging.basicConfig(format="%(asctime)s controller: %(message)s")
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    settings = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_wait_for_hang_up, args=[stopping], daemon=True).start()
    config = settings["config"] and Path(settings["config"])
    context = Context(Path(settings["home"]), settings["db"], config)
    os.set_blocking(int(sys.argv[1]), False)
    # A thread each: a large file or a slow webhook must hold up nothing else.
    for chore, seconds in (
        (Scheduler(context).fire_due, _CHORE_SECONDS),
        (partial(endings.close_runs, context), _CHORE_SECONDS),
        (partial(endings.deliver_webhooks, context), _CHORE_SECONDS),
        (partial(clear_leftovers, context), _CLEARING_SECONDS),
    ):
        start_chore(chore, seconds, stopping)
    while not stopping.is_set():
        _control(context, settings["workers"], stopping)


if __name__ == "__main__":
    main()
