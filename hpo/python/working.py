"""Defines `hpo.work`."""

import signal
from collections.abc import Callable
from typing import Any

from hpo.client.trainers import OwnFunction
from hpo.client.worker import StudyLine, work_on
from hpo.config.environment import check_workers
from hpo.reporting import terminal
from trials.runners.function.pickling import check_function, pack_function


def work(
    function: Callable[[Any], Any],
    study: str,
    *,
    server: str | None = None,
    token: str | None = None,
    workers: int | None = None,
    progress: bool = True,
    accept_changes: bool = False,
) -> None:
    """Trains a study's runs on this machine with `function(trial)`, until the study has ended.

    The study has the kind external, and is on the service at `server`. The function is any that
    `hpo.tune` takes, and it never leaves this machine. `server` and `token` default to HPO_SERVER
    and HPO_TOKEN. It trains `workers` runs at a time: by default one, or one for each GPU.
    """
    check_function(function)
    check_workers(workers)
    say = terminal.note if progress else lambda _: None
    with StudyLine(server, token, str(study)) as line, pack_function(function) as pickled:
        trainer = OwnFunction(function, pickled.file, brief := line.brief(say))
        caught = work_on(line, brief, trainer, workers, say, accept_changes=accept_changes)
    if caught:
        signal.raise_signal(caught)
