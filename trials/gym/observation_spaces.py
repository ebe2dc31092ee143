"""Takes an observation space apart, and fits the scale of each part to what random play saw."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from trials.common.errors import InputError, shown
from trials.gym.observations import flatten, image_bytes, pixels_of
from trials.gym.spec import MASK, Image, Part, Picture

_MOST_INPUTS, _MOST_PIXELS = 20_000, 500_000
_WIDEST_BOUNDS = 1e4
_SHORTEST_SIDE, _SHORTEST_GREY_SIDE = 5, 16
_IMAGES_MEASURED = 200
_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
_ROOM_IF_DIM = 15
_LEAST_LEVELS = 4
"""A range of bytes will do for pixels whose own range it cuts into at least so many levels."""
KeyPath = tuple[str | int, ...]


def pieces(space: spaces.Space[Any], path: KeyPath = ()) -> Iterator[tuple[Part | Picture, Any]]:
    """Yields each piece of an observation space, with the half-width of a plain one's bounds."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, each in inner:
            try:
                yield from pieces(each, (*path, key))
            except InputError as error:
                raise error if path else _with_filter(error, space) from None
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        starts = np.ravel(space.start).tolist()
        yield (
            Part(path=path, size=sum(counts), counts=counts, starts=starts, shape=space.shape),
            None,
        )
    elif isinstance(space, spaces.MultiBinary):
        picture = _picture(spaces.Box(0, 1, space.shape, np.int8), path)
        yield picture or Part(path=path, size=math.prod(space.shape), shape=space.shape), 0.5
    elif isinstance(space, spaces.Box):
        half = (space.high.astype(float) - space.low.astype(float)).ravel() / 2
        yield _picture(space, path) or Part(path=path, size=half.size, shape=space.shape), half
    else:
        raise InputError(
            f"{_name(path)} is {shown(space)}, which the agents cannot take. Use Box, Discrete, "
            "MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
        )


def _with_filter(error: InputError, space: Any) -> InputError:
    """Advises on leaving a part out, which also works for an environment that is not the user's."""
    kept = []
    for key, each in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        with suppress(InputError):
            found = list(pieces(each, (key,)))
            kept.append((not any(isinstance(piece, Picture) for piece, _ in found), str(key)))
    if not kept:
        return error
    keys = ", ".join(
        key if key.isalnum() or key.isidentifier() else repr(key) for _, key in sorted(kept)
    )
    return InputError(
        f"{str(error).rpartition(' Use Box')[0]} To go without it, add this under task: "
        f"wrappers: [{{FilterObservation: {{filter_keys: [{keys}]}}}}]"
    )


def _name(path: KeyPath) -> str:
    return f"its observation{''.join(f'[{key!r}]' for key in path)}"


def _picture(space: spaces.Box, path: KeyPath) -> Picture | None:
    """Describes the space as a picture, if it has the shape of one and a byte can hold a pixel."""
    shape, whole = space.shape, np.dtype(space.dtype).kind != "f"
    grey = len(shape) == 2 and space.dtype == np.uint8 and min(shape) >= _SHORTEST_GREY_SIDE
    if not (grey or len(shape) in (3, 4)):
        return None
    low, high = float(space.low.min()), float(space.high.max())
    if not (0 < high - low <= 255 if whole else (low, high) in _USUAL_RANGES):
        return None
    axis = 0 if grey else len(shape) - 3 + _channels_first(*shape[-3:])
    picture = Picture(
        path=path, shape=shape, rows_axis=axis, low=low, gain=1 if whole else 255 / (high - low)
    )
    return picture if min(picture.sides) >= _SHORTEST_SIDE else None


def _channels_first(first: int, middle: int, last: int) -> bool:
    """Takes two equal sides for a square image, and otherwise the shorter end for the channels."""
    return first != middle and (middle == last or first < last)


def check_sizes(found: Sequence[tuple[Part | Picture, Any]]) -> None:
    pictures = [each for each, _ in found if isinstance(each, Picture)]
    size = sum(each.size for each, _ in found if isinstance(each, Part))
    if size > _MOST_INPUTS or not (size or pictures):
        raise InputError(
            f"its observation has {size:,} numbers. Use 1 to {_MOST_INPUTS:,}, or give an image "
            "the type uint8."
        )
    if (pixels := Image(pictures=tuple(pictures)).pixels) > _MOST_PIXELS:
        raise InputError(
            f"its image has {pixels:,} values. Bring it under {_MOST_PIXELS:,}, with "
            "ResizeObservation or GrayscaleObservation in task.wrappers."
        )
    for other in [each for each in pictures if each.sides != pictures[0].sides]:
        raise InputError(
            f"{_name(other.path)} is an image of {other.sides}, and {_name(pictures[0].path)} one "
            f"of {pictures[0].sides}. Give them one size, or drop one with FilterObservation."
        )


def observation_spec(
    found: Sequence[tuple[Part | Picture, Any]], seen: list[Any], *, holds_mask: bool
) -> dict[str, Any]:
    """Returns the `EnvironmentSpec` fields that describe the pieces, given observations `seen`."""
    parts = [
        (each, half)
        for each, half in found
        if isinstance(each, Part) and not (holds_mask and each.path == (MASK,))
    ]
    pictures = tuple(_fitted(each, seen) for each, _ in found if isinstance(each, Picture))
    scalings = [_scaling(part, half, _read(flatten, part, seen)) for part, half in parts]
    return {
        "parts": [part for part, _ in parts],
        "centre": [value for centre, _ in scalings for value in centre.tolist()],
        "scale": [value for _, scale in scalings for value in scale.tolist()],
        "image": _image(pictures, seen[:: len(seen) // _IMAGES_MEASURED + 1]) if pictures else None,
    }


def _read(reader: Any, piece: Part | Picture, seen: list[Any]) -> Any:
    try:
        return reader([piece], seen)
    except (ValueError, TypeError, LookupError):
        raise InputError(
            f"{_name(piece.path)} does not always fit its observation_space. The first observation "
            f"was {shown(seen[0])}. Make the two agree."
        ) from None


def _scaling(part: Part, half: Any, values: Any) -> tuple[Any, Any]:
    """Returns the centre and scale of each of a part's inputs.

    Skilled play ranges wider than random play, so the scale lies between that and the bounds.
    """
    if not np.isfinite(values).all():
        raise InputError("it gave an observation that is not finite. Clip or replace it.")
    if part.counts:
        return np.zeros(part.size), np.ones(part.size)
    centre, deviation = values.mean(0, dtype=float), values.std(0, dtype=float)
    bound = np.where((half > 0) & (half < _WIDEST_BOUNDS * deviation), half, deviation)
    unseen = np.where((half > 0) & (half < _WIDEST_BOUNDS), half, 1)
    return centre, np.where(deviation > 1e-9, np.sqrt(deviation * bound), unseen)


def _fitted(picture: Picture, seen: list[Any]) -> Picture:
    """Fits a picture's bytes to the pixels seen, where its declared bounds would lose them."""
    values = _read(lambda pictures, seen: pixels_of(pictures[0], seen), picture, seen)
    lows, highs = (extreme(values, axis=(0, 1, 2)).astype(float) for extreme in (np.min, np.max))
    if not np.isfinite([lows, highs]).all():
        raise InputError("it gave an observation that is not finite. Clip or replace it.")
    whole = np.full(len(lows), values.dtype.kind != "f") | (values % 1 == 0).all(axis=(0, 1, 2))
    declared = cast(float, picture.low), cast(float, picture.low) + 255 / cast(float, picture.gain)

    def suits(low: float, high: float) -> Any:
        step, margin = (high - low) / 255, (high - low) / 100
        fine = (highs - lows >= _LEAST_LEVELS * step) | (whole & (step <= 1))
        fine |= (highs == lows) & ((highs > lows).any() | (np.abs(highs) >= _LEAST_LEVELS * step))
        return (lows >= low - margin) & (highs <= high + margin) & fine

    # Skilled play may see more than random play did, so a range of our own has room on both sides.
    room = np.where(highs > lows, highs - lows, np.abs(highs) + (highs == 0))
    bottoms = np.where(lows >= 0, np.maximum(lows - room / 2, 0), lows - room / 2)
    tops = highs + room * np.where(highs < declared[1], _ROOM_IF_DIM, 1 / 2)
    ranges = [declared, *_USUAL_RANGES, (bottoms.min(), tops.max())]
    for low, high in ranges:
        if suits(low, high).all():
            return picture.model_copy(update={"low": float(low), "gain": float(255 / (high - low))})
    for low, high in reversed(ranges):  # Its channels differ, as colours and a depth may.
        bottoms, tops = np.where(fits := suits(low, high), low, bottoms), np.where(fits, high, tops)
    own = {"low": bottoms, "gain": 255 / (tops - bottoms)}
    return picture.model_copy(update={name: tuple(each.tolist()) for name, each in own.items()})


def _image(pictures: tuple[Picture, ...], seen: list[Any]) -> Image:
    pixels = np.concatenate([_read(image_bytes, each, seen) for each in pictures], axis=3)
    brightest = float(pixels.max()) or 255.0
    return Image(pictures=pictures, brightest=brightest, mean_input=pixels.mean() / brightest)
