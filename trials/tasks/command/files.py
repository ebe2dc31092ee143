"""Finds the files that make a command the experiment that it is: its code, settings and data.

A file that the command writes must not be among them, or the study could never go on.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from trials.source_files import file_digest, module_files, with_imports

_SHELL_SCRIPTS = {".sh", ".bash", ".zsh", ".sbatch", ".slurm", ""}
_CODE = {".py", ".r", ".jl", ".js", ".mjs", ".ts", ".lua", ".rb", ".pl", ".m", ".jar", ".ipynb"}
_SETTINGS = {".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini"}
_READS = re.compile(r"data|input|config|cfg|train|valid", re.IGNORECASE)
_WRITES = re.compile(r"out|log|save|result|report|cache|dump|write|metric|>", re.IGNORECASE)
_INTERPRETER = re.compile(r"(?:python|pypy|(?:ba|da|z|k)?sh|Rscript|julia|node|perl|ruby)[\d.]*")
_WORD = re.compile(r"""[^\s;&|()<>"'`=]+|>""")
_LONGEST_SCRIPT = 100_000


def command_files(command: Sequence[str], cwd: Path) -> dict[str, str]:
    """Maps each file, by its path from `cwd` if it lies there, to its hash."""
    found = list(dict.fromkeys(_named_in(_split(command, cwd), cwd)))
    for file in found:
        if file.suffix == ".py":
            more = with_imports(file.parent, [file]) + with_imports(cwd, [file])
        elif file.suffix in _SHELL_SCRIPTS and file.stat().st_size <= _LONGEST_SCRIPT:
            text = re.sub(r"(?m)^\s*#.*", "", file.read_text(errors="replace"))
            more = [] if "\0" in text else list(_named_in(["", *_WORD.findall(text)], cwd))
        else:
            continue
        found += [path for path in dict.fromkeys(more) if path not in found]
    names = (path.relative_to(cwd) if path.is_relative_to(cwd) else path for path in found)
    return {str(name): file_digest(cwd / name) for name in names}


def _split(command: Sequence[str], cwd: Path) -> list[str]:
    """Takes apart the words that are no file, such as a shell's script or `--config=a.yaml`."""
    parts = ([word] if _readable(cwd / word) else _WORD.findall(word) for word in command)
    return [part for each in parts for part in each]


def _readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()  # The first takes a name of any length.


def _named_in(words: Sequence[str], cwd: Path) -> Iterator[Path]:
    for at, word in enumerate(words):
        path, before = cwd / word, words[at - 1] if at else ""
        label = before if before.startswith(("-", ">")) or before.isidentifier() else ""
        if before == "-m":
            yield from module_files(cwd, f"{word}.__main__")
        elif not _readable(path):
            continue
        elif (suffix := path.suffix.lower()) in _CODE or (suffix and suffix in _SHELL_SCRIPTS):
            yield path
        elif _INTERPRETER.fullmatch(path.name) or _WRITES.search(label):
            continue
        elif (
            _INTERPRETER.fullmatch(Path(before).name)
            or _is_own_program(word, path, cwd)
            or suffix in _SETTINGS
            or (label.startswith("-") and _READS.search(label))
        ):
            yield path


def _is_own_program(word: str, path: Path, cwd: Path) -> bool:
    return (
        os.sep in word and path.is_relative_to(cwd) and os.access(path, os.X_OK) and not path.suffix
    )
