"""Does to the product's processes, connections and files what a bad night would."""

import os
import select
import socket
import threading
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def frozen(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Proxy:
    """Stands before a port on loopback. While `dropping`, it swallows bytes and closes nothing."""

    def __init__(self, port):
        self._upstream, self.dropping = port, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, direct):
        return direct.replace(f":{self._upstream}/", f":{self.port}/")

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        address = ("127.0.0.1", self._upstream)
        with suppress(OSError), client, socket.create_connection(address) as server:
            other = {client: server, server: client}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for end in select.select(list(other), [], [])[0]:
                    if not (chunk := end.recv(1 << 16)):
                        return
                    if not self.dropping:
                        other[end].sendall(chunk)

    def close(self):
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
