"""Joins a Ray cluster, and counts what its living nodes offer."""

import logging
import signal
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError

from hpo.domain.errors import UnavailableError

_CONNECT_SECONDS = 5


class Node(NamedTuple):
    cores: int
    gpus: int


def connect(address: str) -> None:
    """Joins the Ray cluster at `address`. It never starts a cluster."""
    if ray.is_initialized():
        return
    advice = "Check that it runs, and that this machine is one of its nodes and has its token."
    parts = urlsplit(address if "://" in address else f"//{address}")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        # Ray itself would go on trying for minutes.
        socket.create_connection((str(parts.hostname), parts.port or 0), _CONNECT_SECONDS).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, RayError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UnavailableError(
            f"backend.address is {address!r}, and no Ray cluster can be joined there ({cause}). "
            + advice
        ) from None
    finally:
        # Ray replaces our SIGTERM handler, which hands the studies back before exiting.
        if signal.getsignal(signal.SIGTERM) != handler:
            signal.signal(signal.SIGTERM, handler)


def living_nodes() -> list[Node]:
    offered = (node["Resources"] for node in ray.nodes() if node["Alive"])  # type: ignore[no-untyped-call]
    return [Node(int(each.get("CPU", 0)), int(each.get("GPU", 0))) for each in offered]
