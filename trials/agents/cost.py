"""Defines what a configuration costs, counted from its sizes and never from a clock."""

from typing import NamedTuple, Protocol

from trials.nets.config import TOKEN_WIDTH, EncoderConfig

# The many small tensor operations of any update, as the multiply-adds that take as long.
OVERHEAD = 12e6
# Multiply-adds that fit in the time of moving one number through memory.
MEMORY_PASS = 12
ATTENTION = 60_000
PROBES = 64
"""Each epoch values this many fixed observations, for the diagnosis."""
_MARGIN, _UNCOUNTED = 1.35, 4


class Sizes(NamedTuple):
    """Gives the sizes of a task. A state is what replay stores of an observation."""

    observation: int
    actions: int
    state: int
    table_bytes: int = 0
    convolutions: int = 0
    """It counts the multiply-adds that turn an image into the features counted in `observation`."""
    pixels: int = 0
    maps: int = 0
    """It counts the numbers that all the convolutions put out for one image."""
    kernel_weights: int = 0
    sequence: int = 0
    """Attention reads this many of an observation's entries."""
    scored: int = PROBES
    """At most this many observations are scored in one batch."""
    walk_bytes: int = 0
    """It holds the routes through the training and validation data."""
    relabels: int = 0
    """Hindsight keeps this many transitions for each real one."""

    def encoding(self, config: EncoderConfig, width: int, *, traced: bool = False) -> int:
        """Counts the numbers that one observation holds on its way through an encoder.

        If it is `traced`, they are kept for a backward pass, and have gradients.
        """
        numbers = 2 * (self.pixels + self.observation) + self.maps + 4 * width
        if config.encoder == "attention":
            numbers += self.sequence * (5 * TOKEN_WIDTH + 3 * self.sequence)
        return 2 * numbers + 6 * width * (config.norm_type != "none") if traced else numbers


class Cost(Protocol):
    def operations(self) -> float:
        """Counts a whole trial's multiply-adds, roughly. Only ratios between trials matter."""

    def tensor_bytes(self) -> float:
        """Gives a lower estimate, so that only what certainly cannot fit is refused."""


def gpu_bytes(cost: Cost, sizes: Sizes) -> float:
    """Gives an upper estimate of a trial's tensors on a GPU, by which trials are packed.

    A cost may count their peak as `peak_numbers()`. Each captured step keeps its own memory, so the
    peaks of the steps add up.
    """
    counted = getattr(cost, "peak_numbers", None)
    own = 4 * counted() if counted else _UNCOUNTED * cost.tensor_bytes()
    probes = 4 * PROBES * (sizes.pixels + sizes.observation)
    return _MARGIN * (own + probes + sizes.walk_bytes) + sizes.table_bytes
