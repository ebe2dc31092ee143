"""Describes search spaces as data. It loads no torch."""

from trials.spaces.dimension import Dimension, Space

__all__ = ["Dimension", "Space"]
