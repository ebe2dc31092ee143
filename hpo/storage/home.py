"""Says where files live under the home, the folder that `HPO_HOME` names."""

from dataclasses import dataclass
from pathlib import Path

from hpo.schemas.run import Role, Trial

CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def champion(self) -> Path:
        """If this exported policy is there, the test scores it on the bars that came after it."""
        return self.path / "champion.zip"

    def trial(self, role: Role, number: int) -> Path:
        return self.path / f"{role}-{number}"

    def log(self, role: Role, number: int) -> Path:
        return self.trial(role, number) / "log.txt"

    def checkpoints(self, trial: Trial, folder: int | None = None) -> Path:
        """Returns the trial's folder of checkpoints, or its earlier one of that number."""
        number = trial.folder if folder is None else folder
        return self.trial(trial.role, trial.number) / (CHECKPOINTS + f".{number}" * bool(number))

    def saved(self, trial: Trial) -> Path:
        """Returns a built-in agent's checkpoint, or the folder of a user's own trainer."""
        return self.checkpoints(trial) / (trial.checkpoint or "")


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
