"""Picks epoch reports out of whatever a trainer prints."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from trials.contract import Epoch

_LONGEST_LINE = 1 << 16
_LINE_END = re.compile(rb"[\r\n]")
# Other languages print nan, NA or Inf where JSON has no word at all.
_NOT_A_NUMBER = re.compile(rb"(:\s*)(?:-?nan|NA|(-?)[Ii]nf)(?=\s*[,}])")


class ReportLines:
    def __init__(self) -> None:
        self._partial = b""
        self.refused: bytes | None = None
        """It is the last line that mentioned an epoch but was not a valid report."""

    def feed(self, chunk: bytes) -> Iterator[Epoch]:
        """Yields the reports that `chunk` completes. An empty chunk marks the end of the output."""
        text = self._partial + (chunk or b"\n")
        cut = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        self._partial = text[cut:][-_LONGEST_LINE:]
        if b"epoch" not in text:
            return
        for line in _LINE_END.split(text[:cut]):
            if b"epoch" in line and b"{" in line:
                if epoch := _parse(line[-_LONGEST_LINE:]):
                    yield epoch
                else:
                    self.refused = line[:200]


def _parse(line: bytes) -> Epoch | None:
    # A progress bar may have left text in front of it.
    text = _NOT_A_NUMBER.sub(
        lambda found: found[1] + (b"NaN" if found[2] is None else found[2] + b"Infinity"),
        line[line.find(b"{") :],
    )
    try:
        fields = json.loads(text)
        number, score = _number(fields["epoch"]), _number(fields["score"])
        if number is None or not number.is_integer() or number < 1:
            return None
        return Epoch(
            epoch=int(number),
            score=math.nan if score is None else score,
            loss=_number(fields.get("loss")),
            grad_norm=_number(fields.get("grad_norm")),
        )
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None


def _number(value: Any) -> float | None:
    if isinstance(value, bool):
        raise TypeError(value)
    return None if value is None else float(value)
