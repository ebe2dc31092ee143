"""Steps slow sub-environments in several processes, with the same results as in one.

Each process runs this module. Gymnasium's `AsyncVectorEnv` would not do: it takes a process for
every sub-environment, and cannot step some and leave the others.
"""

import pickle
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from trials.common.contract import TrainerError
from trials.gym.problem import GymProblem
from trials.gym.sub_envs import LocalSubEnvs, Step, SubEnvs

# An exchange with another process takes about a tenth of this.
_SLOW_SECONDS = 1e-3
_MOST_PROCESSES = 16
_PROCESSES_THAT_WAIT = 8
_CLOSING_SECONDS = 2.0
_READ_FROM_INFO = ("is_success",)


def processes_for(task: GymProblem, count: int, cores: int) -> int:
    """Returns how many processes should step `count` sub-environments, on so many `cores`."""
    if task.stepping == "parallel":
        return min(count, max(cores, _PROCESSES_THAT_WAIT), _MOST_PROCESSES)
    if task.stepping == "serial" or task.step_seconds < _SLOW_SECONDS:
        return 1
    return min(count, max(cores, _PROCESSES_THAT_WAIT * task.step_waits), _MOST_PROCESSES)


def sub_envs_of(task: GymProblem, count: int, cores: int) -> SubEnvs:
    processes = processes_for(task, count, cores)
    return ParallelSubEnvs(task, count, processes) if processes > 1 else LocalSubEnvs(task, count)


class _Process:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # What an environment prints must not end up in a command's JSON.
                pass_fds=[theirs.fileno()],
            )
        self.channel = Connection(ours.detach())

    def ask(self, *request: Any) -> None:
        with self._alive():
            self.channel.send(request)

    def answer(self) -> Any:
        with self._alive():
            answer = self.channel.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    @contextmanager
    def _alive(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            raise TrainerError.of_exit("the environment", self._process.wait(), "") from None

    def end(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSING_SECONDS)
        self._process.kill()
        self._process.wait()


class ParallelSubEnvs:
    """Deals the sub-environments out to the processes in turn."""

    def __init__(self, task: GymProblem, count: int, processes: int) -> None:
        self._processes = [_Process() for _ in range(processes)]
        try:
            for index, process in enumerate(self._processes):
                process.ask(task, len(range(index, count, processes)))
            for process in self._processes:
                process.answer()
        except BaseException:
            self.close()
            raise

    def reset(self, seeds: Mapping[int, int | None]) -> list[Step]:
        return self._each("reset", seeds)

    def step(self, actions: Mapping[int, Any]) -> list[Step]:
        return self._each("step", actions)

    def _each(self, method: str, given: Mapping[int, Any]) -> list[Step]:
        count, shares = len(self._processes), dict[int, dict[int, Any]]()
        for env_id, value in given.items():
            shares.setdefault(env_id % count, {})[env_id // count] = value
        for index, share in shares.items():
            self._processes[index].ask(method, share)
        answers = {index: iter(self._processes[index].answer()) for index in shares}
        return [next(answers[env_id % count]) for env_id in given]

    def close(self) -> None:
        for process in self._processes:
            process.channel.close()
        for process in self._processes:
            process.end()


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
