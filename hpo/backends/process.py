"""Starts, measures and kills a worker process on behalf of its back end."""

import math
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from hpo.backends.protocol import Job
from trials.common.gpus import VISIBLE, Gpu
from trials.common.processes import WORKER_MARK, kill_all, marked, new_mark, without_secrets
from trials.runners.function.pickling import DESCRIPTOR

TRAINER = "trials.rl.training"
GPU_FILES = ("/dev/nvidia", "/dev/dxg")  # The second is WSL's.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class WorkerProcess:
    def __init__(
        self, gpu: Gpu | None, function: IO[bytes] | None = None, *, torch: bool = False
    ) -> None:
        """Starts the process, which is pinned to `gpu` before it can touch CUDA.

        With `torch`, it loads the built-in trainer without waiting for its first job.
        """
        self.gpu = gpu.uuid if gpu else ""
        self._mark, self._seen = new_mark(), list[psutil.Process]()
        environment = _ONE_THREAD | without_secrets() | {VISIBLE: self.gpu, WORKER_MARK: self._mark}
        handed = [function.fileno()] if function else []
        if function:
            environment[DESCRIPTOR] = str(function.fileno())
        self.channel, theirs = socket.socketpair()
        self.channel.setblocking(False)  # A frozen worker must not hold up its controller.
        with theirs:
            # -P: a file called trials.py in the user's folder must not be imported as ours.
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "hpo.backends.worker",
                    str(theirs.fileno()),
                    *([TRAINER] if torch else []),
                ],
                pass_fds=[theirs.fileno(), *handed],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the controller, which stops trials cleanly.
            )
        self.job: Job | None = None
        self.stopping = False
        self.kill_at = math.inf
        """When to kill a worker that is too slow to start or stop, or idles on a GPU."""
        self.memory, self.gpu_bytes, self._opened_gpu = 0, 0.0, False
        self.unread = self._unsent = b""

    def send(self, line: str) -> None:
        """Sends as much as the worker has room for. `flush` sends the rest."""
        self._unsent += line.encode() + b"\n"
        self.flush()

    def flush(self) -> None:
        with suppress(OSError):  # Its death shows when the channel is next read.
            while self._unsent:
                self._unsent = self._unsent[self.channel.send(self._unsent) :]

    def family(self) -> list[psutil.Process]:
        """Returns the worker and all the processes that it started, even those it left orphaned."""
        found = [*self._seen, *marked(self._mark.__eq__)]
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self.process.pid:
                    found.append(psutil.Process(pid))
        for process in list(found):
            with suppress(psutil.Error):
                found += process.children(recursive=True)
        return list(set(found))

    def measure(self) -> None:
        self.memory = 0
        with suppress(psutil.Error):
            own = psutil.Process(self.process.pid)
            # Should the worker be killed, nothing else leads to a daemon without our mark.
            self._seen = own.children(recursive=True) or self._seen
            for process in (own, *(each for each in self._seen if each.is_running())):
                self.memory += process.memory_info().rss

    def has_opened_gpu(self) -> bool:
        """Asks the kernel, since in a container the driver knows processes by other numbers."""
        if self._opened_gpu:
            return True
        for pid in (self.process.pid, *(each.pid for each in self._seen)):
            with suppress(OSError):  # The process, or one of its files, may just have gone.
                for link in Path(f"/proc/{pid}/fd").iterdir():
                    with suppress(OSError):
                        self._opened_gpu |= str(link.readlink()).startswith(GPU_FILES)
        return self._opened_gpu

    def kill(self) -> None:
        kill_all(self.family())
        self.process.wait()
