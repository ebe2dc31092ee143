"""Provides a typed client for the REST API.

with Client("http://localhost:8000", token) as client:
    client.submit({"name": "first", "task": {"kind": "market", "dataset": "nasdaq"}})
    print(client.wait("first").result)
"""

from hpo.client.routes import Client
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
