"""Turns observations into rows of numbers, from a description that a policy can be saved with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trials.gym.spec import EnvironmentSpec, Part, Picture

CLIP = 10.0


def _values_of(piece: Part | Picture, observations: Any) -> Any:
    """Picks a piece from a list of observations, or from a vector environment's batch."""
    for key in piece.path:
        listed = isinstance(observations, list)
        observations = [each[key] for each in observations] if listed else observations[key]
    return observations


def flatten(parts: Sequence[Part], observations: Any) -> NDArray[np.float32]:
    """Returns the observations as rows, shaped [observations, the sum of the parts' sizes]."""
    columns = []
    for part in parts:
        values = _values_of(part, observations)
        if part.counts:
            offsets = np.cumsum((0, *part.counts[:-1])) - part.starts
            places = np.reshape(values, (len(values), len(part.counts))) + offsets
            columns.append(np.zeros((len(values), part.size), np.float32))
            np.put_along_axis(columns[-1], places, 1, axis=1)
        else:
            columns.append(np.array(values, np.float32).reshape(len(values), part.size))
    return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)


def pixels_of(picture: Picture, observations: Any) -> NDArray[Any]:
    """Returns a picture's values, shaped [observations, height, width, channels]."""
    values = np.asarray(_values_of(picture, observations))
    if values.shape[1:] != picture.shape:
        raise ValueError(f"an image has the shape {values.shape[1:]}, not {picture.shape}")
    if axis := picture.rows_axis:
        values = np.moveaxis(values, (axis + 1, axis + 2), (1, 2))
    return values.reshape(len(values), *picture.sides, -1)


def image_bytes(pictures: Sequence[Picture], observations: Any) -> NDArray[np.uint8]:
    """Returns the observations' images, shaped [observations, height, width, channels]."""
    layers = []
    for picture in pictures:
        values = pixels_of(picture, observations)
        if picture.low or picture.gain != 1 or values.dtype != np.uint8:
            low, gain = (np.array(each, np.float32) for each in (picture.low, picture.gain))
            values = np.rint((values.astype(np.float32) - low) * gain).clip(0, 255)
        layers.append(values.astype(np.uint8, copy=False))
    return layers[0] if len(layers) == 1 else np.concatenate(layers, axis=3)


class States:
    """Turns observations into the rows that replay stores.

    A row holds the image's bytes, four to a number, then the scaled parts, and then the mask.
    """

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._parts, self._image, self._masked = spec.parts, spec.image, bool(spec.mask)
        self._centre = np.array(spec.centre, np.float32)
        self._scale = np.array(spec.scale, np.float32)
        self._pixels, self._words = (i.pixels, i.words) if (i := spec.image) else (0, 0)

    def __call__(self, observations: Any, masks: Sequence[Any] = ()) -> NDArray[np.float32]:
        columns = []
        if self._image:
            pixels = image_bytes(self._image.pictures, observations)
            columns.append(np.zeros((len(pixels), self._words), np.float32))
            columns[0].view(np.uint8)[:, : self._pixels] = pixels.reshape(len(pixels), -1)
        if self._parts:
            columns.append(self._scaled(observations))
        if self._masked:
            columns.append(np.array(masks, np.float32))
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)

    def _scaled(self, observations: Any) -> NDArray[np.float32]:
        rows = (flatten(self._parts, observations) - self._centre) / self._scale
        # Nothing is lost far outside what random play saw, but nothing grows without bound there.
        if not np.abs(rows).max() <= CLIP:
            excess = np.log1p(np.maximum(np.abs(rows) - CLIP, 0))
            return np.clip(rows, -CLIP, CLIP) + np.sign(rows) * excess
        return rows
