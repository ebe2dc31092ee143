"""Numbers a trainer's reports from 1, however the trainer counts them."""

import math
from collections.abc import Callable
from typing import Any

from trials.errors import shown
from trials.goals import ReportError, as_number
from trials.tasks.link import Note


class Numbering:
    def __init__(self, note: Callable[[Note], None], *, from_zero: bool) -> None:
        self._note, self._from_zero = note, from_zero
        self.latest = 0

    def following(self, start: int = 0) -> int:
        """Numbers a report that has no number, of a trainer that began after epoch `start`."""
        self.latest = (self.latest or start) + 1
        return self.latest

    def of(self, written: Any) -> int:
        """Numbers a report that has the trainer's own number."""
        try:
            number = float(written if isinstance(written, str) else as_number(written))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            number = math.nan
        if number == 0 and not (self._from_zero or self.latest):
            self._from_zero = True
            self._note(Note(counts_from_zero=True))
        number += self._from_zero
        if not (number.is_integer() and number >= 1):
            raise ReportError(f"has the epoch {shown(written)}; count in whole numbers from 1")
        self.latest = int(number)
        return self.latest
