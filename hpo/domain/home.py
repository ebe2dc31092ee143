"""Says where files live under the home, the folder that `HPO_HOME` names."""

from dataclasses import dataclass
from pathlib import Path

from hpo.domain.trial import Role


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

    def checkpoints(self, role: Role, number: int) -> Path:
        return self.trial(role, number) / "checkpoints"


@dataclass(frozen=True)
class Home:
    path: Path

    @property
    def datasets(self) -> Path:
        return self.path / "datasets"

    def study(self, uid: str) -> StudyFolder:
        return StudyFolder(self.path / "studies" / uid)
