"""Hands values to a shell as arguments, for its script to read from variables.

A shell never runs what a variable holds. So following the script's quotes only decides whether a
value stays one word, and a mistake in that cannot make it code.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import PurePath

from trials.common.errors import InputError, shown

INERT = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
"""No shell gives any of these characters a meaning."""

_SHELL = re.compile(r"(?:r?ba|da|z|m?k|a|ya)?sh[\d.-]*")
_OTHER_SHELLS = {"ssh", "su", "fish", "csh", "tcsh", "pwsh"}
_LAUNCHERS = {"env", "sudo", "timeout", "time", "nice", "nohup", "srun", "xvfb-run", "sshpass"}
# Bash takes what stands in these places for a sum, and runs any command in its subscripts.
_SUMS = re.compile(r"\[\[|\$\[|\w\[|\blet\s|\s-i\s|\$\{\w+:[^-=?+]")
_SUBSCRIPT_WITH_COMMAND = re.compile(r"\[.*(?:\$\(|`)", re.DOTALL)
_TAKES_A_VALUE = re.compile(r"[-+][A-Za-z]*[oO]|--rcfile|--init-file")
_HERE = re.compile(r"""(?<!<)<<(?!<)-?[ \t]*((?:[^\s'"\\;&|<>()]|\\.|'[^']*'|"[^"]*")+)""")
_CLOSERS = {"$((": "))", "$(": ")", "((": "))", "(": ")", "`": "`", "$'": "'", "'": "'", '"': '"'}
_COMMENT_AFTER = " \t\n;&|("


def script_place(command: Sequence[str]) -> int | None:
    """Returns the place of the script that a shell in the command is given with `-c`, if any."""
    for start in (at for at, word in enumerate(command) if _SHELL.fullmatch(PurePath(word).name)):
        at, has_script = start + 1, False
        while at < len(command) and command[at].startswith(("-", "+")):
            has_script |= bool(re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*", command[at]))
            at += 1 + bool(_TAKES_A_VALUE.fullmatch(command[at]))
        if has_script and at < len(command):
            return at
    return None


def other_shell(words: Sequence[str]) -> str | None:
    """Names a program among the words that joins what follows into a script, and takes no data."""
    if (program := PurePath(words[0]).name) == "sbatch":
        return "sbatch --wrap" if any(word.startswith("--wrap") for word in words[-2:]) else None
    launched = (w for before, w in pairwise(words) if not before.startswith("--") or "=" in before)
    names = [program, *(launched if program in _LAUNCHERS else ())]
    return next((name for name in names if name in _OTHER_SHELLS), None)


def with_values(
    script: str,
    arguments: Sequence[str],
    placeholder: re.Pattern[str],
    words_for: Callable[[re.Match[str]], list[str] | None],
) -> list[str]:
    """Returns the script and all its arguments, which begin with `$0` and then the values."""
    values, pieces = list[str](), list[str]()
    for piece, context in _Scanner(script, placeholder).pieces():
        found = placeholder.fullmatch(piece)
        if not found or (words := words_for(found)) is None:
            pieces.append(piece)
        else:
            if any(map(_SUBSCRIPT_WITH_COMMAND.search, words)) and _SUMS.search(script):
                context = "(("
            start = re.split(r"[\s;&|(]", "".join(pieces))[-1]  # As in `--layer={layers...}`.
            between = " " + start * bool(context in ("", "$(", "(") and INERT.fullmatch(start))
            pieces.append(between.join(_reference(word, values, context) for word in words))
    if not values:
        return ["".join(pieces), *arguments]
    bound = "".join(f"hpo_value_{n}=${{{n}}}; " for n in range(1, len(values) + 1))
    name, *rest = arguments or ["sh"]
    return [f"{bound}shift {len(values)}; {''.join(pieces)}", name, *values, *rest]


def _reference(word: str, values: list[str], context: str) -> str:
    if INERT.fullmatch(word):
        return word
    if context == "((":  # Here, bash does run what a variable holds.
        raise InputError(f"{shown(word)} would go into the shell's arithmetic, and is no number.")
    values.append(word)
    variable = f"${{hpo_value_{len(values)}}}"
    if context in ("'", "$'"):
        return f'\'"{variable}"{context}'
    return variable if context in ('"', "<<") else f'"{variable}"'


class _Scanner:
    """Cuts a script into pieces, each with the quote or bracket that it stands in."""

    def __init__(self, script: str, placeholder: re.Pattern[str], context: str = "") -> None:
        self._script, self._placeholder, self._at = script, placeholder, 0
        self._open = [context]
        self._documents: list[tuple[str, bool]] = []
        """The here-documents that begin on the next line: their delimiter, and if it was quoted."""

    def pieces(self) -> Iterator[tuple[str, str]]:
        while self._at < len(self._script):
            context, sums = self._open[-1], any(each.endswith("((") for each in self._open)
            unquoted = context in ("", "$(", "(", "`") and not sums
            if found := self._placeholder.match(self._script, self._at):
                yield self._take(len(found[0])), "((" if sums else context
            elif unquoted and (found := _HERE.match(self._script, self._at)):
                delimiter = re.sub(r"""['"\\]""", "", found[1])
                quoted = delimiter != found[1] and delimiter.isidentifier()
                self._documents.append((delimiter, quoted))
                opening = self._take(len(found[0]))
                yield (opening.replace(found[1], delimiter) if quoted else opening), context
            elif unquoted and self._script[self._at] == "\n":
                yield self._take(1), context
                while self._documents:
                    yield from self._document(*self._documents.pop(0))
            else:
                yield self._take(self._advance(context, unquoted)), context

    def _advance(self, context: str, unquoted: bool) -> int:
        """Opens or closes a quote or a bracket, and returns the length of the next piece."""
        script, at = self._script, self._at
        if script[at] == "\\" and context != "'":
            return 1 if self._placeholder.match(script, at + 1) else 2
        if context in _CLOSERS and script.startswith(closer := _CLOSERS[context], at):
            self._open.pop()
            return len(closer)
        if unquoted and script[at] == "#" and (at == 0 or script[at - 1] in _COMMENT_AFTER):
            return len(script[at:].partition("\n")[0])
        openers = {'"': ("$((", "$(", "`"), "<<": ("$((", "$(", "`"), "'": (), "$'": ()}
        for opener in openers.get(context, _CLOSERS):
            if script.startswith(opener, at):
                self._open.append(opener)
                return len(opener)
        return 1

    def _document(self, delimiter: str, quoted: bool) -> Iterator[tuple[str, str]]:
        """Yields a here-document. A quoted one is escaped instead, so that it can hold values."""
        end = re.compile(rf"^\t*{re.escape(delimiter)}$", re.MULTILINE).search(
            self._script, self._at
        )
        body = self._take((end.start() if end else len(self._script)) - self._at)
        if quoted:
            body = re.sub(r"([\\$`])", r"\\\1", body)
        return _Scanner(body, self._placeholder, "<<").pieces()

    def _take(self, length: int) -> str:
        self._at += length
        return self._script[self._at - length : self._at]
