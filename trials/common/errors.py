"""Defines the error that `hpo` and `trials` raise for input that a user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches

_LARGEST_WHOLE = 1e15


class InputError(ValueError):
    """Reports bad input. The message names the field, the value and the fix, and is shown as is."""


def shown(value: object, limit: int = 80) -> str:
    """Returns a user's value, quoted and cut short enough for a one-line message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def figure(value: float, digits: int = 4) -> str:
    """Spells a score to so many digits, but keeps a large one whole, with two decimals at most."""
    text = f"{value:.{digits}g}"
    if "e+" not in text or abs(value) >= _LARGEST_WHOLE:
        return text
    return f"{value:.2f}".rstrip("0").removesuffix(".")


def suggestion(word: object, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known word, or all of them when none is near."""
    options = list(known)
    nearest = get_close_matches(str(word).lower(), options, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Use one of: {', '.join(options)}."


def printable(text: str) -> str:
    """Returns one line without control characters.

    A trainer's output needs this, since it ends up in terminals and SQL.
    """
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
