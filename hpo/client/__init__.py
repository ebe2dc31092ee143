"""Provides a typed client for the REST API.

with Client("http://localhost:8000", token) as client:
    client.submit({"name": "first", "task": {"kind": "market", "dataset": "nasdaq"}})
    print(client.wait("first").result)
"""

from hpo.client.studies import StudyClient
from hpo.client.sweeps import SweepClient
from hpo.schemas.errors import (
    AccessError,
    ConflictError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)

__all__ = [
    "AccessError",
    "Client",
    "ConflictError",
    "NotFoundError",
    "TooLargeError",
    "UnavailableError",
]


class Client(StudyClient, SweepClient):
    """Calls the REST API, with a method for each route.

    All of the errors that this module exports are kinds of `hpo.InputError`.
    """
