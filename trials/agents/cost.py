"""Defines what a configuration costs, counted from its sizes and never from a clock."""

from typing import NamedTuple, Protocol

# The many small tensor operations of any update, as the multiply-adds that take as long.
OVERHEAD = 12e6
# Multiply-adds that fit in the time of moving one number through memory.
MEMORY_PASS = 12
ATTENTION = 60_000


class Sizes(NamedTuple):
    """Gives the sizes of a task. A state is what replay stores of an observation."""

    observation: int
    actions: int
    state: int
    table_bytes: int = 0
    convolutions: int = 0
    """It counts the multiply-adds that turn an image into the features counted in `observation`."""
    pixels: int = 0


class Cost(Protocol):
    def operations(self) -> float:
        """Counts a whole trial's multiply-adds, roughly. Only ratios between trials matter."""

    def tensor_bytes(self) -> float:
        """Gives a lower estimate, so that only what certainly cannot fit is refused."""
