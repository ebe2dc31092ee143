"""Reads YAML or JSON that a person typed, within bounds on size and depth."""

import itertools
import json
import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from hpo.schemas.errors import TooLargeError
from hpo.schemas.limits import Limits
from trials.common.errors import InputError, shown

_TAG = "tag:yaml.org,2002:"
_INTEGER = re.compile(r"^[-+]?\d[\d_]{0,30}$")
_FLOAT = re.compile(
    r"^(?:[-+]?(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d+)?|[-+]?\.(?:inf|Inf)|\.(?:nan|NaN))$"
)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class _Loader(yaml.SafeLoader):
    """Reads numbers and dates as a person means them.

    YAML 1.1 would read 1e-4 as text, 010 as eight, 12:30 as 750 and 2024-01-31 as a date.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, rule) for tag, rule in rules if tag[len(_TAG) :] in ("bool", "null", "merge")]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver(_TAG + "int", _INTEGER, list("-+0123456789"))
_Loader.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+.0123456789"))
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))


class Dumper(yaml.SafeDumper):
    """Quotes any text that either `_Loader` or YAML 1.1 would take for a number."""


Dumper.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+.0123456789"))


def read_file(path: Path, limits: Limits) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(limits.file_bytes + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    return parse(content, limits, label=str(path))


def as_yaml(written: dict[str, Any]) -> str:
    return yaml.dump(written, Dumper=Dumper, sort_keys=False, allow_unicode=True) if written else ""


def parse(content: bytes, limits: Limits, label: str) -> dict[str, Any]:
    """Returns plain JSON data, with text keys, finite numbers and no aliases.

    `label` names the content in errors.
    """
    if len(content) > limits.file_bytes:
        raise _too_large(label, limits)
    text = _decode(content)
    try:
        try:
            data = json.loads(text, object_pairs_hook=_unique_keys)
        except json.JSONDecodeError:
            data = _load_yaml(text, limits, label)
        if data is None:
            raise InputError(f"{label} is empty. Write keys and values, as in `name: x`.")
        if not isinstance(data, dict):
            raise InputError(
                f"{label} holds {shown(data)}. Write keys and values, as in `name: x`."
            )
        plain: dict[str, Any] = _plain(data, (), limits, label)
    except RecursionError:
        raise _too_deep(label, limits) from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        raise InputError(f"{label} is not valid YAML or JSON: {_problem(error)}") from None
    return plain


def _decode(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _problem(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}. Check that line's spelling."
    return " ".join(str(error).split())[:200]


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise InputError(f"The key {shown(key)} is given twice. Keep one of them.")
        mapping[key] = value
    return mapping


def _with_spaces(text: str) -> str:
    """Turns tabs and no-break spaces into the spaces that YAML wants, except in a user's text."""
    if not (odd := list(re.finditer("[\t\xa0]", text))):
        return text
    # A tab stands for one level, which is as wide as the file's other lines make it.
    level = min(re.findall(r"^( +)[^\s#]", text.replace("\xa0", " "), re.MULTILINE), default="  ")
    spaces = {"\t": level, "\xa0": " "}
    spaced = text.translate(str.maketrans(spaces))
    scalars = (each for each in yaml.scan(spaced, _Loader) if getattr(each, "style", None))
    kept = sorted(itertools.chain.from_iterable(_own_text(spaced, each) for each in scalars))
    characters, shift = list(text), 0
    for found in odd:
        if not bisect_right(kept, found.start() + shift) % 2:
            characters[found.start()] = spaces[found[0]]
        shift += len(spaces[found[0]]) - 1
    return "".join(characters)


def _own_text(text: str, scalar: Any) -> Iterator[int]:
    """Yields the start and end of each line of a quoted or block scalar, less its indent."""
    start, end = scalar.start_mark.index, scalar.end_mark.index
    lines = list(re.compile(r"^( *)\S.*", re.MULTILINE).finditer(text, start + 1, end))
    quoted, margin = scalar.style in "'\"", min((len(line[1]) for line in lines), default=0)
    if quoted:
        yield from (start, start + len(text[start:end].partition("\n")[0]))
    for line in lines:
        yield from (line.end(1) if quoted else line.start() + margin, line.end())


def _load_yaml(text: str, limits: Limits, label: str) -> Any:
    loader = _Loader(_with_spaces(text))
    root = loader.get_single_node()
    if root is None:
        return None
    # Measured on the nodes: building the values would expand merges, which can take for ever.
    _check_node(root, {}, limits, label)
    return loader.construct_document(root)


def _check_node(node: yaml.Node, sizes: dict[int, int], limits: Limits, label: str) -> int:
    if id(node) in sizes:
        return sizes[id(node)]
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 1
    children = node.value
    if isinstance(node, yaml.MappingNode):
        children = [part for pair in node.value for part in pair]
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                if key.value in seen:
                    raise InputError(
                        f"{label}: line {key.start_mark.line + 1} gives the key {shown(key.value)} "
                        "a second time. Keep one of the two."
                    )
                seen.add(key.value)
    sizes[id(node)] = 1 + sum(_check_node(child, sizes, limits, label) for child in children)
    if sizes[id(node)] > limits.file_bytes:
        raise _too_large(f"{label}, with its aliases expanded,", limits)
    return sizes[id(node)]


def _plain(value: Any, path: tuple[str, ...], limits: Limits, label: str) -> Any:
    if len(path) > limits.file_depth:
        raise _too_deep(label, limits)
    if isinstance(value, dict):
        return {
            _plain(str(key), path, limits, label): _plain(item, (*path, str(key)), limits, label)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_plain(item, (*path, str(at)), limits, label) for at, item in enumerate(value)]
    if isinstance(value, str):
        usable = not _UNSTORABLE.search(value)
    elif isinstance(value, int | float):
        usable = abs(value) < 1e300 and math.isfinite(value)
    else:
        usable = value is None
    if not usable:
        where = ".".join(path) or label
        raise InputError(f"{where} is {shown(value)}. Use plain text or a finite number.")
    return value


def _too_large(label: str, limits: Limits) -> TooLargeError:
    return TooLargeError(
        f"{label} is larger than the limit of {limits.file_bytes:,} bytes (limits.file_bytes). "
        "Shorten it."
    )


def _too_deep(label: str, limits: Limits) -> InputError:
    return InputError(
        f"{label} is nested deeper than the limit of {limits.file_depth} levels "
        "(limits.file_depth). Flatten it."
    )
