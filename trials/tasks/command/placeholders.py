"""Puts a trial's values in the place of `{name}` in a trainer's command."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import PurePath

from trials.choices import as_text, unpacked
from trials.errors import InputError, shown
from trials.spaces import Space

OF_THE_TRIAL = ("seed", "number", "epochs", "checkpoint_dir")
_BRACED = re.compile(r"(?<!\$)\{([^{}]{1,110})\}")
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_SCRIPT_FLAG = re.compile(r"-[a-z]*c")
_PLAIN_WORD = re.compile(r"\w[\w.+-]*", re.ASCII)


def names_in(command: Sequence[str]) -> set[str]:
    return {name for word in command for name in _BRACED.findall(word)}


def filled(command: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Replaces each known name, once. In a shell's script, the value is quoted to stay text."""

    def fill(at: int, word: str) -> str:
        by_shell = any(PurePath(each).name in _SHELLS for each in command[:at])
        script = by_shell and _SCRIPT_FLAG.fullmatch(command[at - 1])

        def value(found: re.Match[str]) -> str:
            if found[1] not in values:
                return found[0]
            text = as_text(values[found[1]])
            return _quoted(text, word[: found.start()]) if script else text

        return _BRACED.sub(value, word)

    return [fill(at, word) for at, word in enumerate(command)]


def _quoted(text: str, before: str) -> str:
    """Quotes text for a shell, at a place that follows `before` and may be inside quotes."""
    quote, escaped = "", False
    for character in before:
        if not escaped and character in "'\"" and quote in ("", character):
            quote = "" if quote else character
        escaped = not escaped and character == "\\" and quote != "'"
    return quote + shlex.quote(text) + quote


def near_misses(command: Sequence[str], space: Space) -> Iterator[str]:
    known = {name.lower(): name for name in (*space.by_name, *OF_THE_TRIAL)}
    for written in sorted(names_in(command) - set(known.values())):
        if written.lstrip().startswith(("'", '"')):  # It is JSON, or a dict.
            continue
        stem = re.split(r"[:!=]", written)[0].strip().lower().replace("-", "_")
        for near in get_close_matches(stem, known, n=1, cutoff=0.75):
            yield (
                f"The command holds {shown('{' + written + '}')}, which is passed on unchanged. "
                f"Did you mean {{{known[near]}}}?"
            )


def require_plain_words(command: Sequence[str], space: Space) -> None:
    """Refuses choices that could make the operator's program run a request's own code or flags."""
    for name in names_in(command) & space.by_name.keys():
        for choice in space.by_name[name].choices or ():
            if not _plain(unpacked(choice)):
                raise InputError(
                    f"space.{name} has {shown(unpacked(choice))}, which would go into the "
                    "trainer's command. In a request, use letters, digits and . _ + - there."
                )


def _plain(value: object) -> bool:
    if isinstance(value, dict):
        return _plain([*value, *value.values()])
    if isinstance(value, list):
        return all(map(_plain, value))
    return not isinstance(value, str) or bool(_PLAIN_WORD.fullmatch(value))
