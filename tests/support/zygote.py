"""Starts `python -m` of our own modules by forking a process that has loaded their libraries.

Start-ups would otherwise take half of the suite's time. Each child is still a process of its own,
with its own arguments, environment, folder and descriptors, as `ps` too shows them. Only its parent
differs. Anything else that is started, or that must read its settings as it loads, starts cold.
"""

import atexit
import ctypes
import gc
import inspect
import json
import os
import pkgutil
import runpy
import selectors
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import closing, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

ADDRESSES = "TEST_ZYGOTES"
"""This variable tells pytest's other processes where the zygotes listen."""

_ROOT = str(Path(__file__).resolve().parents[2])
_WORKER = "hpo.backends.worker"
_KINDS = {
    "hpo": "whole",
    "hpo.server.background": "whole",
    "trials.gym.probe": "light",
    "trials.gym.stepper": "light",
}
_LIGHT = "gymnasium hpo.backends.execution hpo.backends.logs"
_WHOLE = """alembic.command hpo.server.serving hpo.backends.execution hpo.cli.app hpo.cli.views
    hpo.client hpo.reporting.page hpo.service.datasets hpo.sweeps.schedules hpo.service.running
    scipy.stats trials.rl.agents.on_policy.ppo trials.rl.agents.rainbow.compiled trials.gym.session
    trials.market.final_test trials.market.snapshot trials.market.live.policy
    trials.market.session trials.rl.training trials.gym.final_test
    hpo.reporting.market.formatter torch.fx.experimental.symbolic_shapes"""
_ROOM = 60_000
_COLD = subprocess.Popen
_POSSIBLE = hasattr(os, "pidfd_open")  # conda-forge's Python lacks it, even on Linux.
_addresses, _zygotes, _starting = {}, [], threading.Lock()


class WarmPopen(_COLD):
    _link = None

    def _execute_child(self, *given):
        asked = inspect.signature(super()._execute_child).bind(*given).arguments
        words, environment = list(map(str, asked["args"])), dict(asked["env"] or os.environ)
        if asked["preexec_fn"] or not (kind := _kind_for(words, environment)):
            return super()._execute_child(*given)
        pipes = [
            asked[n] for n in ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        ]
        standard = zip(range(3), (pipes[0], pipes[3], pipes[5]), strict=True)
        handed = {n: n if fd == -1 else fd for n, fd in standard} | {
            n: n for n in asked["pass_fds"]
        }
        request = [words, environment, str(asked["cwd"] or Path.cwd()), list(handed)]
        self._link = _connect(kind)
        message = json.dumps([*request, asked["start_new_session"]]).encode()
        socket.send_fds(self._link, [message], list(handed.values()))
        self.pid, self._child_created = int(self._link.recv(32)), True
        self._close_pipe_fds(*pipes)

    def _try_wait(self, flags):
        if not self._link:
            return super()._try_wait(flags)
        try:
            status = self._link.recv(32, socket.MSG_DONTWAIT if flags else 0)
        except BlockingIOError:
            return 0, 0
        self._link.close()
        return self.pid, int(status or 0)

    def _internal_poll(self, **options):
        if self._link:
            options["_waitpid"] = lambda pid, flags: self._try_wait(flags)
        return super()._internal_poll(**options)


def _kind_for(words, environment):
    """Names the zygote that can become this process, if any can."""
    start = [word for word in words[:4] if word != "-P"]
    if start[:2] != [sys.executable, "-m"] or len(json.dumps([words, environment])) >= _ROOM:
        return None
    if environment.get("HPO_PLUGINS") or any(map(_shadows, _python_path(environment))):
        return None
    if start[2] == _WORKER:  # It forks each of a user's trainers, which is slow with torch loaded.
        return "whole" if "trials.rl.training" in words else "light"
    return _KINDS.get(start[2])


def _python_path(environment):
    return [
        each for each in environment.get("PYTHONPATH", "").split(":") if each not in ("", _ROOT)
    ]


def _shadows(folder):
    """Says whether it replaces a module that may be loaded. Only cold processes ask NVML."""
    names = {each.name for each in pkgutil.iter_modules([folder])} - {"pynvml"}
    return "sitecustomize" in names or any(map(find_spec, names))


def install():
    """Has this process start warm children from now on. The zygotes start with the first."""
    if _POSSIBLE:
        _addresses.update(json.loads(os.environ.get(ADDRESSES, "{}")))
        subprocess.Popen = WarmPopen
    _load_optunas_migrations_once()


def share():
    """Starts the zygotes now, for the processes that this one starts to use too."""
    if _POSSIBLE:
        _start()
        os.environ[ADDRESSES] = json.dumps(_addresses)


def _load_optunas_migrations_once():
    """Optuna loads them three times to set up a database, only to learn the last one's name."""
    util = import_module("alembic.util")
    load = util.load_python_file
    once = cache(load)
    util.load_python_file = lambda folder, name: (
        once if "optuna" in Path(folder).parts[-5:] else load
    )(folder, name)


def _connect(kind):
    with _starting:
        if not _addresses:
            _start()
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect(_addresses[kind])
    return link


def _start():
    for kind in ("light", "whole"):  # The second one's children start the first one's.
        _addresses[kind] = _start_one(kind)


def _start_one(kind):
    address = str(Path(tempfile.gettempdir(), f"hpo-zygote-{uuid.uuid4().hex[:8]}"))
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    environment = {name: value for name, value in os.environ.items() if name != "HPO_PLUGINS"}
    environment |= {"PYTHONPATH": _ROOT, ADDRESSES: json.dumps(_addresses | {kind: address})}
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        # The padding makes room for each child's own arguments and environment.
        started = _COLD(
            [sys.executable, "-P", __file__, kind, str(listener.fileno()), " " * _ROOM],
            env=environment | one_thread | {"PADDING": " " * _ROOM},
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd="/",
        )
    _zygotes.append(started)
    atexit.register(os.unlink, address)
    return address


def _serve(listener):
    """Returns only in a child, with its request. The zygote ends when its standard input does."""
    waiting = selectors.DefaultSelector()
    waiting.register(listener, selectors.EVENT_READ)
    waiting.register(0, selectors.EVENT_READ)
    while True:
        for key, _ in waiting.select():
            if key.fd == 0:
                os._exit(0)
            if key.data:
                pid, link = key.data
                with suppress(OSError), link:
                    link.send(b"%d" % os.waitpid(pid, 0)[1])
                os.close(waiting.unregister(key.fd).fd)
                continue
            link, _ = listener.accept()
            message, descriptors, *_ = socket.recv_fds(link, 2 * _ROOM, 16)
            if message and not (pid := os.fork()):
                for each in list(waiting.get_map().values()):
                    each.data and each.data[1].close()
                for each in (waiting, listener, link):
                    each.close()
                return descriptors, *json.loads(message)
            for descriptor in descriptors:
                os.close(descriptor)
            if message:
                waiting.register(os.pidfd_open(pid), selectors.EVENT_READ, (pid, link))
                with suppress(OSError):
                    link.send(b"%d" % pid)


def _become(descriptors, words, environment, folder, numbers, new_session):
    if new_session:
        os.setsid()
    os.chdir(folder)
    top = max(*numbers, *descriptors) + 1
    for spare, descriptor in enumerate(descriptors, top):
        os.dup2(descriptor, spare)
    for spare, number in enumerate(numbers, top):
        os.dup2(spare, number)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - set(numbers):  # noqa: PTH208
        with suppress(OSError):
            os.close(descriptor)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    bounds = list(map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:49]))
    shown = words, [f"{name}={value}" for name, value in environment.items()]
    for start, stop, listed in zip(bounds[::2], bounds[1::2], shown, strict=True):
        ctypes.memmove(
            start, os.fsencode("\0".join(listed)).ljust(stop - start, b"\0"), stop - start
        )
    sys.path[:0] = [folder] * ("-P" not in words[:2]) + _python_path(environment)
    sys.argv = words[words.index("-m") + 1 :]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def _leave(status):
    """Does what an exit does, apart from freeing every module, which would copy all its pages."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def _preload(kind):
    for name in (_WHOLE if kind == "whole" else _LIGHT).split():
        import_module(name)
    if kind == "light":
        return
    # These load much of their code only on first use.
    from hpo.service.context import Context

    with tempfile.TemporaryDirectory() as home, closing(Context(Path(home))) as context:
        import_module("hpo.service.datasets").page(context, 10, None)
    plotly = import_module("plotly.graph_objects")
    plotly.Figure([plotly.Scatter(), plotly.Bar()]).to_json()


if __name__ == "__main__":
    gc.disable()
    listening = socket.socket(fileno=int(sys.argv[2]))
    if sys.argv[1] == "whole":
        install()
    _preload(sys.argv[1])
    gc.freeze()  # Or a child's first collection would copy every page that it shares.
    gc.enable()
    try:
        _become(*_serve(listening))
    except SystemExit as leaving:
        if not isinstance(leaving.code, int | None):
            raise
        _leave(leaving.code or 0)
    _leave(0)
