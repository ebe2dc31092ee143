"""Sets bounds on what one request may ask for. The operator's file can change them."""

from pydantic import BaseModel, ConfigDict, Field

from trials.common.fields import LONGEST_NAME

MAX_DIMENSIONS = 200
MAX_CHOICES = 1_000
MAX_TRIALS = 10_000_000


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    file_bytes: int = Field(1_000_000, ge=1)
    file_depth: int = Field(32, ge=1, le=100)
    dataset_bytes: int = Field(1_000_000_000, ge=1)
    # Replay keeps a bar's index in single precision, which is exact up to 2 ** 24.
    dataset_bars: int = Field(10_000_000, ge=1, le=2**24)
    policy_bytes: int = Field(1_000_000_000, ge=1)
    """The files of one run that an outside worker may send."""
    trials: int = Field(100_000, ge=1, le=MAX_TRIALS)
    sweep_studies: int = Field(1_000, ge=1)
    name_length: int = Field(100, ge=1, le=LONGEST_NAME)
    worker_bytes: int | None = Field(None, ge=1)
    """The memory that a worker may use. None stands for all of this machine's memory."""
    free_disk_bytes: int = Field(200_000_000, ge=0)
    """Running studies pause when the home's disk has fewer bytes free than this."""
    wait_seconds: float = Field(10, ge=1, le=3_600)
    """A database or a controller that is silent for this long counts as down."""
