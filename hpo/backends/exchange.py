"""Defines what `hpo worker` and the service say to each other. No code is any part of it."""

from typing import Annotated, Any, Literal

from pydantic import Field

from hpo.backends.protocol import Event
from hpo.config.environment import MOST_WORKERS
from hpo.schemas.documents import StudyState
from trials.common.contract import Message
from trials.common.objectives import Objectives
from trials.common.space import Space
from trials.rl.work import Assignment
from trials.runners.external import Trainer

_Word = Annotated[str, Field(max_length=255, pattern=r"^[^\x00-\x1f]+$")]


class Brief(Message):
    """Tells a worker what it needs to know of a study before it asks for a run."""

    space: Space
    objectives: Objectives
    score_pattern: str | None
    suggests: bool
    directed: bool
    device: Literal["auto", "cpu", "cuda"]
    trials_per_gpu: int | None
    lease_seconds: float


class RunUpdate(Message):
    """Carries what a run has said since its last update, and renews its lease."""

    number: int = Field(ge=0)
    attempt: int
    sequence: int = Field(description="It rises with each update, so that a repeat is known.")
    events: tuple[Annotated[Event, Field(discriminator="kind")], ...] = ()
    log: str = ""
    silent: float = Field(0, ge=0, lt=1e12, description="The seconds since it last reported.")
    saved_bytes: int | None = Field(None, ge=0, description="Given once its trainer has ended.")
    pid: int | None = None
    device: _Word | None = None


class Update(Message):
    """Lists every run that a worker has. It is sent again unchanged until it is answered."""

    worker: _Word
    host: _Word
    pid: int
    slots: int = Field(ge=1, le=MOST_WORKERS)
    runs: tuple[RunUpdate, ...] = ()
    room: int = Field(0, ge=0, le=MOST_WORKERS, description="How many more runs it would take.")
    trainer: Trainer | None = Field(None, description="It gets no new run without this.")
    proven: bool = Field(True, description="Whether the last of its runs to start has reported.")
    accept_changes: bool = False
    leaving: bool = Field(False, description="It hands back all the runs that have not ended.")


class Order(Message):
    """Says whether a run goes on, stops, sends its files, or can be forgotten."""

    action: Literal["go", "stop", "send", "drop"]
    answer: Any = None
    """The answer to the question that its update ended with."""
    outcome: str = ""
    """A line about a run that does not go on."""


class Leased(Message):
    number: int
    work: Assignment
    alone: bool


class Orders(Message):
    state: StudyState
    error: str | None = None
    has_scored: bool = False
    refusal: str | None = None
    """Why its trainer gets no further run."""
    runs: tuple[Order, ...] = ()
    """There is one for each run of the update, in the same order."""
    leased: tuple[Leased, ...] = ()
