"""Prints the output. Users' text is never read as markup or as a terminal code."""

import json
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_PIPE_WIDTH = 200


@cache
def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def harmless(text: str) -> str:
    return "".join(c if c.isprintable() or c in "\n\t" else " " for c in text)


def say(text: str = "", style: str | None = None, *, stderr: bool = False) -> None:
    target = console(stderr=stderr)
    target.print(harmless(text), style=style, soft_wrap=not target.is_terminal)


def note(text: str = "", style: str | None = None) -> None:
    """Prints progress or advice to standard error."""
    say(text, style, stderr=True)


def print_json(document: Any) -> None:
    def plain(model: Any) -> Any:
        return model.model_dump(mode="json")

    print(json.dumps(document, indent=1, allow_nan=False, default=plain))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.table import Column, Table

    columns = [Column(harmless(name), overflow="fold") for name in header]
    table = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        table.add_row(*("" if cell is None else harmless(str(cell)) for cell in row))
    console().print(table)
