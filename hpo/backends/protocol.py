"""Defines what a controller asks of a back end, and what it hears back."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Protocol, TypeAlias

from pydantic import Field, TypeAdapter

from trials.common.contract import Message, Report
from trials.common.task import TaggedTask
from trials.rl.work import Assignment, FinalTest
from trials.runners.runner import Note, Question

ExitStatus: TypeAlias = Literal["finished", "stopped", "crashed", "out_of_memory", "lost"]
# Beyond this, trials only queue for the GPU's time.
MOST_TRIALS_PER_GPU = 16


class Needs(Message):
    """Says where a job may run. The back end resolves `auto`, and puts the device in the work."""

    device: Literal["auto", "cpu", "cuda"] = "cpu"
    trials_per_gpu: int | None = None
    """The most trials that share a GPU. None packs as many as memory and cores allow."""
    presumed: bool = False
    """Whether `trials_per_gpu` is only our guess about a trainer of the user's own."""
    gpu_bytes: float = 0.0
    torch: bool = False
    """Whether the job trains with our own torch, and so can use a GPU only if that can."""
    alone: bool = False
    """Whether the job ran out of memory beside others, and is to have a whole GPU."""
    study: str = ""
    epoch_operations: float = 0.0
    """Jobs of one study that are alike in this are expected to be alike in speed."""

    @property
    def either(self) -> bool:
        """Says whether the job may run on the CPU although a GPU is usable.

        A trainer of the user's own may not, since it might fail or crawl there.
        """
        return self.device == "auto" and self.torch

    def most_per_gpu(self, cap: int | None, fitting: int = MOST_TRIALS_PER_GPU) -> int:
        """Counts how many such jobs may share a GPU.

        `cap` is the operator's limit. `fitting` is the count to use if `trials_per_gpu` is None.
        """
        wanted = 1 if self.alone else self.trials_per_gpu or min(fitting, MOST_TRIALS_PER_GPU)
        return min(wanted, cap or wanted)


class Job(Message):
    id: int
    work: Assignment | FinalTest
    runner: TaggedTask | None = None
    """The runner of a user's own trainer. A built-in agent's follows from the work's problem."""
    needs: Needs = Needs()
    checkpoint: str | None = None
    inherits: str | None = None
    """A folder beside the work's, whose files the work starts with."""
    log: Path


class Started(Message):
    """Says that the worker has loaded its libraries, so the trial's time counts from here."""

    kind: Literal["started"] = "started"
    job: int


class Reported(Message):
    """Carries an epoch's report. The worker goes on without waiting for an answer."""

    kind: Literal["reported"] = "reported"
    job: int
    report: Report


class Noted(Message):
    kind: Literal["noted"] = "noted"
    job: int
    note: Note


class Asked(Message):
    """Carries a question. Its worker waits for `Backend.answer`, or for `stop`."""

    kind: Literal["asked"] = "asked"
    job: int
    question: Question


class Ended(Message):
    """Says how a job ended. It is every job's last event, and by then nothing writes its folder."""

    kind: Literal["ended"] = "ended"
    job: int
    status: ExitStatus
    detail: str = ""
    outcome: dict[str, Any] | None = None
    """What the final test found, and is None for any other job."""
    crowded: bool = False

    @property
    def needs_whole_gpu(self) -> bool:
        return self.status == "out_of_memory" and self.crowded

    @property
    def interrupted(self) -> bool:
        """Says whether another attempt is due, since the configuration may not be to blame."""
        return self.status in ("stopped", "lost") or self.needs_whole_gpu


class WorkerState(NamedTuple):
    host: str
    pid: int | None
    job: int | None


Event: TypeAlias = Started | Reported | Noted | Asked | Ended
EVENTS: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


class Backend(Protocol):
    def capacity(self, needs: Needs) -> int:
        """Counts how many such jobs could run at once, with nothing else running."""

    def has_room(self, needs: Needs, without: int | None = None) -> bool:
        """Says whether such a job could start now, or once the job `without` had ended."""

    def describe(self, needs: Needs) -> str:
        """Returns a sentence that says where such jobs run, and why there."""

    def start(self, job: Job) -> None:
        """Starts a job, which may still wait its turn before it sends `Started`.

        Call it only while `has_room` is true of the job's needs.
        """

    def poll(self, timeout: float) -> list[Event]:
        """Returns the new events, waiting up to `timeout` seconds for the first."""

    def stop(self, job: int) -> None:
        """Tells a job to stop, and returns at once.

        The job ends within seconds, by force if need be.
        """

    def answer(self, job: int, answer: Any) -> None:
        """Lets a job go on that has sent `Asked`."""

    def workers(self) -> list[WorkerState]: ...

    def close(self) -> None:
        """Ends every worker."""
