"""Says where files live under the home, the folder that `HPO_HOME` names."""

from dataclasses import dataclass
from pathlib import Path

from hpo.schemas.run import Role, Run
from trials.common.files import bytes_in, is_whole

CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def champion(self) -> Path:
        """If this exported policy is there, the test scores it on the bars that came after it."""
        return self.path / "champion.zip"

    def run(self, role: Role, number: int) -> Path:
        return self.path / f"{role}-{number}"

    def log(self, role: Role, number: int) -> Path:
        return self.run(role, number) / "log.txt"

    def checkpoints(self, run: Run, folder: int | None = None) -> Path:
        """Returns the run's folder of checkpoints, or its earlier one of that number."""
        number = run.attempts.folder if folder is None else folder
        return self.run(*run.key) / (CHECKPOINTS + f".{number}" * bool(number))

    def saved(self, run: Run) -> Path:
        """Returns a built-in agent's checkpoint, or the folder of a user's own trainer."""
        return self.checkpoints(run) / (run.attempts.checkpoint or "")

    def is_intact(self, run: Run) -> bool:
        """Checks an ended run's files. Of a user's own trainer, only their size is known."""
        if run.resumes_after != run.last_epoch:  # It ended as it was about to begin again.
            return False
        if run.attempts.checkpoint:
            return is_whole(self.saved(run))
        return self.saved(run).is_dir() and bytes_in(self.saved(run)) >= run.attempts.saved_bytes


@dataclass(frozen=True)
class Home:
    path: Path

    def make(self) -> None:
        """Makes the home, if it is new, for its user alone: it holds commands, logs and models."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    @property
    def datasets(self) -> Path:
        return self.path / "datasets"

    @property
    def pending(self) -> Path:
        return self.path / "pending"

    def study(self, uid: str) -> StudyFolder:
        return StudyFolder(self.path / "studies" / uid)
