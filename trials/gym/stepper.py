"""Steps some of a run's sub-environments for `ParallelSubEnvs`, until its socket closes."""

import pickle
import signal
import sys
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection

from trials.gym.sub_envs import LocalSubEnvs

_READ_FROM_INFO = ("is_success",)


def _portable(error: Exception) -> Exception:
    """Returns the error, or a likeness if its class might not be rebuilt in the trial's process."""
    if type(error).__module__ in ("builtins", "trials.common.errors"):
        with suppress(Exception):
            return pickle.loads(pickle.dumps(error))
    likeness = RuntimeError(f"{type(error).__name__}: {error}")
    likeness.__notes__ = getattr(error, "__notes__", [])
    return likeness


def _serve(channel: Connection) -> None:
    task, count = channel.recv()
    with closing(LocalSubEnvs(task, count)) as sub_envs:
        channel.send(None)
        while True:
            method, given = channel.recv()
            steps = getattr(sub_envs, method)(given)
            if not task.spec.goals:  # An info may hold what is large, or cannot be sent at all.
                steps = [
                    each._replace(info={k: each.info[k] for k in _READ_FROM_INFO if k in each.info})
                    for each in steps
                ]
            channel.send(steps)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the trial to handle.
    channel = Connection(int(sys.argv[1]))
    try:
        _serve(channel)
    except Exception as error:
        # Without a note it is not the environment's, and most likely the trial has ended.
        if hasattr(error, "__notes__") or not isinstance(error, EOFError | ConnectionError):
            traceback.print_exc()
            channel.send(_portable(error))


if __name__ == "__main__":
    main()
