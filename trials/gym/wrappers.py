"""Lists the wrappers that a study may name. Each is Gymnasium's own, and touches no file.

Those that keep statistics across episodes are left out, since an exported policy would lack them.
So are those that change rewards, since a score is the environment's own return.
"""

from collections.abc import Iterator
from typing import Any

from trials.common.errors import InputError, shown, suggestion
from trials.gym.spec import Wrapping

WRAPPERS = (
    "AddRenderObservation",
    "AtariPreprocessing",
    "DiscretizeAction",
    "FilterObservation",
    "FlattenObservation",
    "FrameStackObservation",
    "GrayscaleObservation",
    "MaxAndSkipObservation",
    "RepeatAction",
    "ReshapeObservation",
    "ResizeObservation",
    "TimeAwareObservation",
)
REPEATING = {"AtariPreprocessing", "MaxAndSkipObservation", "RepeatAction"}
_LARGEST_ARGUMENT = 2_048


def wrapping(written: str | dict[str, Any], field: str) -> Wrapping:
    """Reads a wrapper's name, or a mapping from its name to its arguments."""
    entries = {written: None} if isinstance(written, str) else written
    name, arguments = next(iter(entries.items()), ("", None))
    if len(entries) != 1 or not isinstance(arguments, dict | None):
        raise InputError(
            f"{field} is {shown(written)}. Write a wrapper's name, or its name and arguments, as "
            "in {FrameStackObservation: {stack_size: 4}}."
        )
    if name not in WRAPPERS:
        begun = [each for each in WRAPPERS if name and each.lower().startswith(name.lower())]
        advice = f"Did you mean {begun[0]!r}?" if begun else suggestion(name[:100], WRAPPERS)
        if name.startswith("Normalize"):
            advice = "Remove it: observations and returns are scaled already."
        raise InputError(f"{field} names {shown(name)}, which a study may not use. {advice}")
    for key, value in (arguments or {}).items():
        if any(abs(number) > _LARGEST_ARGUMENT for number in _numbers(value)):
            raise InputError(
                f"{field}.{name}.{key[:100]} is {shown(value)}. Use at most {_LARGEST_ARGUMENT:,}."
            )
    return Wrapping(name=name, arguments=arguments or {})


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, list):
        for each in value:
            yield from _numbers(each)
    elif isinstance(value, int | float):
        yield value
