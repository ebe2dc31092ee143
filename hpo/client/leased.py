"""Keeps what an outside worker knows of a leased run, until the service has heard it."""

import zipfile
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hpo.backends.exchange import RunUpdate
from hpo.backends.machine import CLOCK
from hpo.backends.protocol import Asked, Ended, Event, Reported, Started
from trials.common.files import files_within

_SKIPPED = "\n[hpo: the log grew too fast, and a part of it was left out]\n"


@dataclass
class LeasedRun:
    job: int
    number: int
    attempt: int
    folder: Path
    unsent: deque[Event] = field(default_factory=deque)
    ended: Ended | None = None
    stopping: bool = False
    reported: int | None = None
    device: str | None = None
    upload: Future[None] | None = None
    failed_uploads: int = 0
    _sequence: int = 0
    _logged: int = 0
    _since: float | None = None
    """When the epoch in progress began."""
    _silent: float = 0.0

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def urgent(self) -> bool:
        """Says whether its trainer, or the next one, waits for the service."""
        return bool(self.unsent) and isinstance(self.unsent[-1], Asked | Ended)

    def hear(self, event: Event) -> None:
        if isinstance(event, Started):
            self._since = CLOCK.now()
            return
        if isinstance(event, Reported):
            report, self.device = event.report, event.report.device
            if report.partial or report.epoch.epoch != self.reported:  # Repeating is hanging.
                self._since, self.reported = CLOCK.now(), report.epoch.epoch * (not report.partial)
        elif isinstance(event, Ended):
            self._silent, self._since, self.ended = self._silence(), None, event
        self.unsent.append(event)

    def _silence(self) -> float:
        return self._silent if self._since is None else CLOCK.now() - self._since

    def update(self, pid: int | None, most_bytes: int) -> RunUpdate:
        """Takes about `most_bytes` of its unsent events, and as much of its log."""
        events, size = list[Event](), 0
        while self.unsent and size < most_bytes:
            events.append(self.unsent.popleft())
            size += len(events[-1].model_dump_json())
        self._sequence += 1
        return RunUpdate(
            number=self.number,
            attempt=self.attempt,
            sequence=self._sequence,
            events=events,
            log=self._new_log(most_bytes),
            silent=0 if self.unsent else self._silence(),
            saved_bytes=self._saved_bytes() if self.ended and not self.unsent else None,
            pid=pid,
            device=self.device,
        )

    def _saved_bytes(self) -> int:
        return sum(path.stat().st_size for path in files_within(self.checkpoints).values())

    def _new_log(self, most_bytes: int) -> str:
        with suppress(OSError), self.log.open("rb") as file:
            size, start = file.seek(0, 2), self._logged
            skips = not size - most_bytes <= start <= size  # A log shrinks when its middle is cut.
            file.seek(max(0, size - most_bytes) if skips else start)
            text, self._logged = file.read(most_bytes).decode(errors="replace"), file.tell()
            return _SKIPPED * skips + text
        return ""

    def packed(self) -> Path:
        """Returns a zip archive of what its trainer saved."""
        archive = self.folder / "files.zip"
        with zipfile.ZipFile(archive, "w", strict_timestamps=False) as opened:
            for name, path in files_within(self.checkpoints).items():
                opened.write(path, name)
        return archive
