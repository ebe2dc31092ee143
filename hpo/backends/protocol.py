"""What a controller asks of a back end, and what it hears back."""

from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, TypeAlias

from pydantic import Field, TypeAdapter

from trials.contract import Assignment, Examination, Message, Report

Fate: TypeAlias = Literal["finished", "stopped", "crashed", "out_of_memory", "lost"]


class Job(Message):
    id: int
    work: Assignment | Examination
    checkpoint: str | None = None
    log: Path


class Started(Message):
    """The worker has loaded its libraries, so the trial's time counts from here."""

    kind: Literal["started"] = "started"
    job: int


class Reported(Message):
    """The worker goes on to the next epoch without waiting for an answer."""

    kind: Literal["reported"] = "reported"
    job: int
    report: Report


class Ended(Message):
    """Every job's last event. By then nothing writes to its folder."""

    kind: Literal["ended"] = "ended"
    job: int
    fate: Fate
    detail: str = ""
    outcome: dict[str, Any] | None = None
    """What an examination found."""


Event: TypeAlias = Started | Reported | Ended
EVENTS: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


class Backend(Protocol):
    def capacity(self) -> int:
        """How many jobs can run at once."""

    def start(self, job: Job) -> None:
        """Only while fewer than `capacity` jobs have yet to end."""

    def poll(self, timeout: float) -> list[Event]:
        """Waits up to `timeout` seconds for the first event."""

    def stop(self, job: int) -> None:
        """Returns at once; the job ends within seconds, by force if need be."""

    def processes(self) -> dict[int, int | None]:
        """The job of each worker's process id; None for one that is idle."""

    def close(self) -> None:
        """Ends every worker."""
