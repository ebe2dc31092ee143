"""Defines field types for the files that people write, and puts their errors in plain words."""

import re
import shlex
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails

from trials.common.errors import InputError, shown, suggestion

_Model = TypeVar("_Model", bound=BaseModel)

LONGEST_NAME = 200
"""The database cannot hold a longer name, so an operator cannot allow one."""
_NAME = re.compile(r"\w[\w.+-]*")
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]*)\s*")
_UNITS = {
    spelling: seconds
    for seconds, spellings in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3_600, "h hr hrs hour hours"),
        (86_400, "d day days"),
    )
    for spelling in spellings.split()
}
_MOST_ERRORS = 5


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _forgive_spelling(cls, data: Any) -> Any:
        """Lets a key left empty mean its default, and a `Literal` field's word be in any case."""
        if not isinstance(data, dict):
            return data
        kept = {}
        for key, value in data.items():
            field = cls.model_fields.get(key)
            if field and isinstance(value, str) and get_origin(field.annotation) is Literal:
                value = value if ":" in value else value.strip().lower()  # Unless it names a class.
            if value is not None or field is None:
                kept[key] = value
        return kept


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Use a number")
    return value


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return _not_a_switch(value)
    text = value.strip().lower()[:100]
    parts = _DURATION_PART.findall(text)
    if _DURATION_PART.sub("", text) or not parts:
        raise ValueError("Write a duration such as 90s, 10m or 1h30m")
    if len(parts) == 1 and not parts[0][1]:
        return float(parts[0][0])
    if any(unit not in _UNITS for _, unit in parts):
        raise ValueError("Use the units s, m, h and d, as in 1h30m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in parts)


def _checked_name(name: str) -> str:
    if len(name) > LONGEST_NAME:
        raise ValueError("That is past the limit on a name's length; shorten it")
    if not _NAME.fullmatch(name):
        raise ValueError("Use letters, digits and . _ + -, starting with a letter or a digit")
    return name


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Number = Annotated[float, BeforeValidator(_not_a_switch)]
Text = Annotated[str, BeforeValidator(_as_text)]
Name = Annotated[Text, AfterValidator(_checked_name)]
Duration = Annotated[
    float,
    Field(gt=0, le=1e9),
    BeforeValidator(_seconds),
    WithJsonSchema({"type": ["string", "number"], "examples": ["10m"]}),
]
OneOrMany = BeforeValidator(_as_list)
Direction = Literal["maximize", "minimize"]
CommandLine = Annotated[
    tuple[Text, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value),
]


def one_of(*, otherwise: Any, mapping: Any = None, listed: Any = None) -> WrapValidator:
    """Checks a field that has two forms as the one that was written, so errors speak of that."""
    forms = TypeAdapter(otherwise), TypeAdapter(mapping or listed)
    marks = (dict, BaseModel) if mapping else (list, tuple)
    return WrapValidator(lambda value, _: forms[isinstance(value, marks)].validate_python(value))


def check_name(name: str, field: str, longest: int) -> str:
    if len(name) > longest:
        raise InputError(
            f"{field} is {shown(name)}, longer than the limit of {longest} characters "
            "(limits.name_length). Shorten it."
        )
    try:
        return _checked_name(name)
    except ValueError as error:
        raise InputError(f"{field} is {shown(name)}. {error}.") from None


def validated(model: type[_Model], data: Any, prefix: str = "") -> _Model:
    """Returns `data` as a `model`, or raises an `InputError` with a line for each mistake.

    `prefix` goes before each field's path in the message.
    """
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key is the cause of the "missing" error that comes with it.
        mistakes = sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        lines = dict.fromkeys(_explain(model, each, prefix) for each in mistakes[:_MOST_ERRORS])
        raise InputError("\n".join(lines)) from None


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def _locate(root: type[BaseModel], location: tuple[int | str, ...]) -> tuple[list[str], list[str]]:
    """Returns the path as the user wrote it, and the keys that are allowed beside its end."""
    models, path, siblings = [root], [], []
    for part in location:
        path.append(str(part))
        siblings = [name for model in models for name in model.model_fields]
        if fields := [m.model_fields[str(part)] for m in models if part in m.model_fields]:
            models = list(_models(fields[0].annotation))
    return path, siblings


def _explain(root: type[BaseModel], error: ErrorDetails, prefix: str) -> str:
    path, siblings = _locate(root, error["loc"])
    field = ".".join(filter(None, [prefix, *path]))[:200] or "The file"
    value, context = error["input"], error.get("ctx", {})
    match error["type"]:
        case "extra_forbidden":
            return f"{field} is not a known key. {suggestion(path[-1][:100], siblings)}"
        case "missing":
            return f"{field} is missing. Add it."
        case "model_type" | "dict_type" | "model_attributes_type":
            return f"{field} is {shown(value)}. Give it keys and values, as in {{key: value}}."
        case "value_error" if isinstance(context["error"], InputError):
            return str(context["error"])
        case "value_error":
            return f"{field} is {shown(value)}. {context['error']}."
    return f"{field} is {shown(value)}. {advice_for(error)}."


_ADVICE = {
    "greater_than_equal": "Make it at least {ge}",
    "greater_than": "Make it above {gt}",
    "less_than_equal": "Make it at most {le}",
    "less_than": "Make it below {lt}",
    "literal_error": "Use {expected}",
    "finite_number": "Use a finite number",
    "too_short": "List at least {min_length}",
    "too_long": "List at most {max_length}",
    "string_too_short": "Write at least {min_length} characters",
    "string_too_long": "Write at most {max_length} characters",
    "missing": "Add it",
}
_ADVICE_BY_TYPE = {
    "int": "Use a whole number",
    "float": "Use a number",
    "bool": "Use true or false",
    "string": "Use plain text, in quotes if it looks like something else",
    "url": "Use a URL, such as https://example.com/path",
    "path": "Use a path",
    **dict.fromkeys(("list", "tuple"), "Use a list, as in [a, b]"),
}


def advice_for(error: ErrorDetails) -> str:
    """Says how to mend one of pydantic's errors, in words for a user."""
    if advice := _ADVICE.get(kind := error["type"]):
        return advice.format(**error.get("ctx", {}))
    return _ADVICE_BY_TYPE.get(kind.partition("_")[0], "Check its spelling")


def leaves_of(data: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from leaves_of(value, f"{path}.{key}" if path else key)
    elif data is not None:
        yield path, data
