"""Finds the files that make a command the experiment that it is: its code, settings and data.

A file that the command writes must not be among them, or the study could never go on.
"""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from trials.runners.command.placeholders import OF_THE_TRIAL, names_in
from trials.runners.source_files import file_digest, module_files, with_imports

_SHELL_SCRIPTS = {".sh", ".bash", ".zsh", ".sbatch", ".slurm"}
_CODE = {".py", ".r", ".jl", ".js", ".mjs", ".ts", ".lua", ".rb", ".pl", ".m", ".jar", ".ipynb"}
_SETTINGS = {".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini"}
_READS = re.compile(r"data(?:set)?|input|config|cfg|h?params|settings|train|val(?:id)?|test")
_WRITES = re.compile(r"out(?:put)?s?|logs?|save|results?|report|cache|dump|write|metrics?|tee|>")
_ANY_FILE = {"file", "path", "csv", "json", ""}
_INTERPRETER = re.compile(r"(?:python|pypy|(?:ba|da|z|k)?sh|Rscript|julia|node|perl|ruby)[\d.]*")
_WORD = re.compile(r"""[^\s;&|()<>"'`=]+|>""")
_QUOTED = re.compile(r"""["']([^"'\n]+)["']""")
_FOLDER_VARIABLE = re.compile(r"^\$\{?\w+\}?/")
_LONGEST_SCRIPT = 100_000


def is_code(name: str) -> bool:
    return Path(name).suffix.lower() in {*_CODE, *_SHELL_SCRIPTS, ""}


def is_interpreter(name: str) -> bool:
    return bool(_INTERPRETER.fullmatch(name))


def command_files(command: Sequence[str], cwd: Path) -> dict[str, str]:
    """Maps each file, by its path from `cwd` if it lies there, to its hash."""
    parts = ([word] if _readable(cwd / word) else _WORD.findall(word) for word in command)
    found = _named_in([part for each in parts for part in each], [cwd])
    for file in found:
        found += [path for path in dict.fromkeys(_used_by(file, cwd)) if path not in found]
    names = (path.relative_to(cwd) if path.is_relative_to(cwd) else path for path in found)
    return {str(name): file_digest(cwd / name) for name in names}


def _used_by(file: Path, cwd: Path) -> list[Path]:
    if file.suffix == ".py":
        return with_imports(file.parent, [file]) + with_imports(cwd, [file])
    if not is_code(file.name) or file.stat().st_size > _LONGEST_SCRIPT:
        return []
    text = re.sub(r"(?m)^\s*#.*", "", file.read_text(errors="replace"))
    if file.suffix.lower() in _CODE:  # It may load others of its language, as R's `source` does.
        words = [word for word in _QUOTED.findall(text) if word.endswith(file.suffix)]
    else:
        words = [] if "\0" in text else _WORD.findall(text)
    return _named_in(words, [cwd, file.parent])


def _readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()  # The first takes a name of any length.


def _named_in(words: Sequence[str], folders: list[Path]) -> list[Path]:
    """Lists the inputs among the words, looking in the `folders` and in any that they enter."""
    read, written = list[Path](), set[Path]()
    for before, word in zip(["", *words], words, strict=False):
        if before == "cd":
            folders = [*folders, folders[-1] / _FOLDER_VARIABLE.sub("", word)]
        elif before == "-m":
            read += [path for at in folders for path in module_files(at, f"{word}.__main__")]
        else:
            labelled = before.startswith(("-", ">")) or before.replace(".", "_").isidentifier()
            label = re.split(r"[-_.]", before.lower()) if labelled else []
            for path in _paths(word, folders):
                if before == ">" or (any(map(_WRITES.fullmatch, label)) and not is_code(word)):
                    written.add(path)
                elif _is_input(path, word, before, label):
                    read.append(path)
    return [path for path in dict.fromkeys(read) if path not in written]


def _paths(word: str, folders: list[Path]) -> Iterator[Path]:
    """Yields the files that a word may stand for, whatever a dimension in it is set to."""
    name, names = _FOLDER_VARIABLE.sub("", word), names_in([word])
    for folder in folders:
        if names and Path(name).suffix and names.isdisjoint(OF_THE_TRIAL):
            pattern = re.sub(r"\{[^{}]*\}", "*", glob.escape(str(folder / name)))
            yield from filter(_readable, map(Path, sorted(glob.glob(pattern))))  # noqa: PTH207
        elif _readable(folder / name):
            yield Path(os.path.normpath(folder / name))


def _is_input(path: Path, word: str, before: str, label: list[str]) -> bool:
    if (suffix := path.suffix.lower()) in {*_CODE, *_SHELL_SCRIPTS, *_SETTINGS}:
        return True
    if is_interpreter(path.name):
        return False
    own_program = not suffix and not Path(word).is_absolute() and os.access(path, os.X_OK)
    if own_program or is_interpreter(Path(before).name):
        return True
    meant = [each for each in label if each not in _ANY_FILE]
    return bool(_READS.fullmatch(meant[-1] if meant else path.stem.lower()))
