"""What a controller asks of a back end, and what it hears back."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Protocol, TypeAlias

from pydantic import Field, TypeAdapter

from trials.contract import Message, Report
from trials.tasks.work import Assignment, FinalTest

ExitStatus: TypeAlias = Literal["finished", "stopped", "crashed", "out_of_memory", "lost"]
# Beyond this, trials only queue for the GPU's time.
MOST_TRIALS_PER_GPU = 16


class Needs(Message):
    """Where a job may run. The back end settles `auto`, and writes the device into the work."""

    device: Literal["auto", "cpu", "cuda"] = "cpu"
    trials_per_gpu: int | None = None
    """None packs as many as memory and cores allow."""
    gpu_bytes: float = 0.0
    torch: bool = False
    """Whether it trains with our own torch, and so can use a GPU only if that can."""
    alone: bool = False
    """It ran out of memory beside others, and is to have a whole GPU."""

    def most_per_gpu(self, cap: int | None, fitting: int = MOST_TRIALS_PER_GPU) -> int:
        """Counts how many may share a GPU. `cap` is the operator's, and `fitting` settles auto."""
        wanted = 1 if self.alone else self.trials_per_gpu or min(fitting, MOST_TRIALS_PER_GPU)
        return min(wanted, cap or wanted)


class Job(Message):
    id: int
    work: Assignment | FinalTest
    needs: Needs = Needs()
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
    status: ExitStatus
    detail: str = ""
    outcome: dict[str, Any] | None = None
    """What an examination found."""
    crowded: bool = False
    """Whether it shared a GPU."""


class WorkerState(NamedTuple):
    host: str
    pid: int | None
    job: int | None


Event: TypeAlias = Started | Reported | Ended
EVENTS: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


class Backend(Protocol):
    def capacity(self, needs: Needs) -> int:
        """How many such jobs could run at once, with nothing else running."""

    def has_room(self, needs: Needs) -> bool: ...

    def describe(self, needs: Needs) -> str:
        """A sentence on where such jobs run, and why there."""

    def start(self, job: Job) -> None:
        """Only while it `has_room`. The job may still wait its turn before it has `Started`."""

    def poll(self, timeout: float) -> list[Event]:
        """Waits up to `timeout` seconds for the first event."""

    def stop(self, job: int) -> None:
        """Returns at once; the job ends within seconds, by force if need be."""

    def workers(self) -> list[WorkerState]: ...

    def close(self) -> None:
        """Ends every worker."""
