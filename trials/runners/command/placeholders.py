"""Puts a trial's values in the place of `{name}` in a trainer's command."""

import itertools
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from difflib import get_close_matches

from trials.common.choices import as_text, unpacked
from trials.common.errors import InputError, shown
from trials.common.space import Dimension, Space
from trials.runners.command import shell

OF_THE_TRIAL = ("seed", "number", "source", "epochs", "checkpoint_dir")
_BRACED = re.compile(r"(?<!\$)\{([^{}]{1,110}?)(\.\.\.)?\}")
_PLAIN_WORD = re.compile(r"\w[\w.+-]*", re.ASCII)


def names_in(command: Sequence[str]) -> set[str]:
    return {found[1] for word in command for found in _BRACED.finditer(word)}


def is_switch(dimension: Dimension) -> bool:
    """Says whether its choices are flags, and one empty choice for giving none of them."""
    others = [each for each in dimension.choices or () if each != ""]
    flags = all(isinstance(each, str) and each.startswith("-") for each in others)
    return flags and 0 < len(others) < len(dimension.choices or ())


def filled(
    command: Sequence[str], values: Mapping[str, object], omitted: Container[str] = ()
) -> list[str]:
    """Replaces each known name, once. A word that is only an `omitted` name is left out."""

    def words_for(found: re.Match[str]) -> list[str] | None:
        if found[1] not in values:
            return None
        value = unpacked(values[found[1]])
        if found[2] and isinstance(value, list):
            return [as_text(each) for each in value]
        return [] if found[1] in omitted else [as_text(value)]

    def fill(at: int) -> list[str]:
        word, place, parts = command[at], 0, list[list[str]]()
        for found in _BRACED.finditer(word):
            if (words := words_for(found)) is not None:
                _require_inert(command[: at + 1], found[1], words)
                joined = found[1] in omitted and found[0] != word
                parts += [[word[place : found.start()]], [""] if joined else words]
                place = found.end()
        return ["".join(each) for each in itertools.product(*parts, [word[place:]])]

    script = shell.script_place(command)
    places = range(len(command))
    if script is None or shell.other_shell(command[: script + 1]):
        return [word for at in places for word in fill(at)]
    before, after = (
        [word for at in part for word in fill(at)]
        for part in (places[:script], places[script + 1 :])
    )
    return before + shell.with_values(command[script], after, _BRACED, words_for)


def _require_inert(before: Sequence[str], name: str, words: list[str]) -> None:
    if program := shell.other_shell(before):
        for word in itertools.filterfalse(shell.INERT.fullmatch, words):
            raise InputError(
                f"{{{name}}} would give {shown(word)} to {program}, which runs it as shell code. "
                "Use letters, digits and . _ + - / there, or have a script of yours read HPO_TRIAL."
            )


def require_data(command: Sequence[str], space: Space) -> None:
    """Refuses choices that would go where a shell cannot be kept from running them."""
    for name in names_in(command) & space.by_name.keys():
        dimension = space.by_name[name]
        for choice in dimension.choices or ():
            try:
                filled(command, {name: choice}, [name] * (choice == "" and is_switch(dimension)))
            except InputError as error:
                raise InputError(f"space.{name} does not fit the command: {error}") from None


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
