"""Applies a study file's `space` to its agent's default search space."""

import math
from graphlib import CycleError
from typing import Annotated, Any, Literal

from pydantic import Field

from hpo.config.study_file import StudySpec
from hpo.schemas.limits import MAX_CHOICES
from trials.common.choices import as_text, choice_for, packed, packed_choices, unpacked
from trials.common.contract import Training, Value
from trials.common.errors import InputError, shown, suggestion
from trials.common.fields import OneOrMany, Section, check_name, validated
from trials.common.space import Dimension, Interval, Space
from trials.rl.agents.registry import Preset
from trials.rl.problem import Problem, problem_types

_SWITCH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LARGEST = 1e15
_NULL = packed(None)
LEFT_OUT = "search.only does not list it"


class _Entry(Section):
    type: Literal["int", "float", "categorical"] | None = None
    low: Any = None
    high: Any = None
    log: bool | None = None
    step: Any = None
    choices: Annotated[tuple[Any, ...], Field(max_length=MAX_CHOICES), OneOrMany] | None = None
    default: Any = None
    active_when: dict[str, Any] | None = None
    description: str | None = None


def resolve_space(spec: StudySpec, preset: Preset | None = None) -> Space:
    """Builds the study's search space, with every dimension that a task of its kind may use.

    Once the task's inputs are read, `narrowed` drops those that do not apply.
    """
    agent, built_in = spec.agent_type, bool(spec.problem_type)
    # A user's trainer that names an agent searches all that the agent would on the first problem.
    problem = spec.problem_type or next(iter(problem_types().values()))
    own = problem.space(agent, preset, rare=built_in).by_name if agent else {}
    every = problem.space(agent, rare=built_in).by_name if agent else {}
    named = {*spec.space, *(spec.search.only or ())}
    training = Training(**dict(spec.training))
    optional = agent.optional(training, problem.exploring_share) if agent else ()
    own = own | {each.name: each for each in optional if each.name in named - own.keys()}
    dimensions = dict(own)
    conditions = {}
    for name, written in spec.space.items():
        field = f"space.{name[:100]}"
        if own and name not in own:
            _refuse_unless_off(name, spec, own)
            continue
        check_name(name, "A key of space", 100)
        if isinstance(written, list):
            raise InputError(
                f"{field} is {shown(written)}. Write {{choices: [...]}} for a set of values, or "
                "{low: ..., high: ...} for a range. One fixed list is {choices: [[...]]}."
            )
        entry = validated(_Entry, written if isinstance(written, dict) else _fix(written), field)
        base = own.get(name)
        if base and base.choices:  # A preset may search fewer choices than the agent has.
            base = base.model_copy(update={"choices": every[name].choices})
        if isinstance(written, dict) and written.get("default", 0) is None and not base:
            entry = entry.model_copy(
                update={"default": _NULL if None in (entry.choices or ()) else None}
            )
        dimensions[name] = _Builder(name, base, built_in).build(entry)
        if entry.active_when is not None:
            if built_in:
                raise InputError(
                    f"{field}.active_when is set, but the built-in agent decides when {name} "
                    "applies. Remove it."
                )
            conditions[name] = entry.active_when
    for name, condition in conditions.items():
        resolved = _condition(f"space.{name}.active_when", condition, dimensions)
        dimensions[name] = dimensions[name].model_copy(update={"active_when": resolved})
    space = Space(dimensions=tuple(dimensions.values()))
    if spec.search.only:
        left_out = (each.name for each in space.searched() if each.name not in spec.search.only)
        space = space.changed(**{name: {"idle": LEFT_OUT} for name in left_out})
    if not spec.task.declares_space:
        _check(space)
    if agent and built_in:
        agent.check_space(space)
    return space


def narrowed(space: Space, spec: StudySpec, problem: Problem) -> Space:
    """Drops the dimensions that need a trait which the problem lacks."""
    kept = space.on(*problem.traits.keys() - problem.lacking_traits())
    for name in spec.space.keys() & space.by_name.keys() - kept.by_name.keys():
        _refuse_unless_off(name, spec, kept.by_name)
    return kept


def _refuse_unless_off(name: str, spec: StudySpec, own: dict[str, Dimension]) -> None:
    """Lets a study set a dimension that does not apply to it, but only to its default."""
    agent, field = spec.agent_type, f"space.{name[:100]}"
    assert agent is not None
    spaces = (each.space(agent, rare=True) for each in problem_types().values())
    found = next((each.by_name[name] for each in spaces if name in each.by_name), None)
    if found is None:
        raise InputError(
            f"{field} is not a dimension of {agent.name}. {_nearest(name, own)}"
            "To search your own trainer's dimensions, set `agent: none`."
        )
    known = agent.config.model_fields.get(name)
    if known is None or spec.space[name] != known.default:
        words = {
            trait: text for each in problem_types().values() for trait, text in each.traits.items()
        }
        where = " or ".join(words[each] for each in found.tasks or ()) or "another kind of task"
        raise InputError(f"{field} is set, but it has an effect only on {where}. Remove it.")


def _fix(value: Any) -> dict[str, Any]:
    return {"choices": [value]}


def _nearest(name: str, known: dict[str, Dimension]) -> str:
    advice = suggestion(name[:100], known)
    return f"{advice} " if advice.startswith("Did") else "`hpo space` lists them. "


class _Builder:
    """Builds one dimension. `strict` keeps it to values that the built-in trainer understands."""

    def __init__(self, name: str, base: Dimension | None, strict: bool) -> None:
        self._name, self._base, self._strict = name, base, strict
        self._field = f"space.{name}"

    def build(self, entry: _Entry) -> Dimension:
        ranged = any(each is not None for each in (entry.low, entry.high, entry.step, entry.log))
        if entry.choices is not None and ranged:
            raise InputError(f"{self._field} has both choices and a range. Keep one of them.")
        base_choices = self._base.choices if self._base else None
        if base_choices and ranged:
            raise InputError(
                f"{self._field} has a range, but takes one of {list(base_choices)}. "
                "Write {choices: [...]}."
            )
        if entry.choices is not None:
            fields = self._categorical(entry, entry.choices)
        elif base_choices:
            fields = self._categorical(entry, base_choices)
        else:
            fields = self._range(entry)
        kept = self._base.model_dump(exclude={"low", "high", "log", "step"}) if self._base else {}
        if entry.description is not None:
            fields["description"] = entry.description
        return Dimension(**{**kept, "name": self._name, **fields})

    def _categorical(self, entry: _Entry, written: tuple[Any, ...]) -> dict[str, Any]:
        if not written:
            raise InputError(f"{self._field}.choices is empty. List at least one value.")
        choices = packed_choices(self._choice(value, self._field) for value in written)
        default = self._base.default if self._base else None
        if entry.default is not None:
            default = self._choice(entry.default, f"{self._field}.default")
            if choice_for(choices, default) is None and default not in choices:
                listed = shown([unpacked(each) for each in choices])
                raise InputError(
                    f"{self._field}.default is {shown(unpacked(default))}. Use one of {listed}."
                )
        own = Dimension(name=self._name, type="categorical", choices=choices, default=choices[0])
        chosen = choices[0] if default is None else own.nearest(default)
        return {"type": "categorical", "choices": choices, "default": chosen}

    def _choice(self, value: Any, field: str) -> Value:
        base = self._base
        if not isinstance(value, bool | int | float | str):
            if self._strict or (base and value is None):
                raise InputError(
                    f"{field} has {shown(value)}. Use a number, a word, true or false."
                )
            return checked_choice(value, field)
        if base is None:
            return value
        if not base.choices:
            return self._number(value, field, base.type == "int")
        word = str(value).strip().lower()
        known = {str(choice).lower(): choice for choice in base.choices}
        if isinstance(base.default, bool):
            known |= _SWITCH_WORDS | {"1": True, "0": False}
        if word in known:
            return known[word]
        if self._strict:
            options = [str(choice).lower() for choice in base.choices]
            raise InputError(f"{field} has {shown(value)}. {suggestion(word[:100], options)}")
        return value

    def _number(self, value: Any, field: str, whole: bool, bounded: bool = True) -> int | float:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not abs(number) <= _LARGEST:
            raise InputError(f"{field} is {shown(value)}. Use a number within ±{_LARGEST:g}.")
        if whole and not number.is_integer():
            raise InputError(f"{field} is {shown(value)}. Use a whole number.")
        allowed = self._base.allowed if self._base and self._strict and bounded else Interval()
        if number not in allowed:
            raise InputError(f"{field} is {shown(value)}. Use a value {_describe(allowed)}.")
        return int(number) if whole else number

    def _range(self, entry: _Entry) -> dict[str, Any]:
        base, field = self._base, self._field
        written = [
            getattr(base, key, None) if getattr(entry, key) is None else getattr(entry, key)
            for key in ("low", "high")
        ]
        if None in written:
            raise InputError(f"{field} needs low and high, or choices, or one fixed value.")
        integers = all(type(each) is int for each in (*written, entry.step or 1))
        kind = entry.type or (base.type if base else "int" if integers else "float")
        if kind == "categorical" or (self._strict and base and base.type == "int" != kind):
            raise InputError(f"{field}.type is {kind!r}, which does not fit it. Remove the type.")
        low = self._number(written[0], f"{field}.low", kind == "int")
        high = self._number(written[1], f"{field}.high", kind == "int")
        if low > high:
            raise InputError(
                f"{field} is an empty range: low is {low:g} and high is {high:g}. "
                "Make low the smaller one."
            )
        log = bool(base and base.log and entry.step is None) if entry.log is None else entry.log
        if log and low <= 0:
            raise InputError(
                f"{field}.low is {low:g}, but a log scale needs a bound above 0. Use a positive "
                f"value such as 1e-5, or set {field}.log to false."
            )
        step = self._step(entry, low, high, log, kind == "int")
        if step:
            high = type(low)(round(low + math.floor((high - low) / step + 1e-9) * step, 12))
        dimension = Dimension(
            name=self._name, type=kind, low=low, high=high, log=log, step=step, default=low
        )
        fields = dimension.model_dump(include={"type", "low", "high", "log", "step"})
        return {**fields, "default": self._default(entry, dimension)}

    def _step(self, entry: _Entry, low: float, high: float, log: bool, whole: bool) -> float | None:
        if entry.step is None:
            step = self._base.step if self._base and not log else None
            return step if step and _on_grid(high, low, step) else None
        step = self._number(entry.step, f"{self._field}.step", whole, bounded=False)
        if step <= 0 or log or (high - low) / step > _LARGEST:
            raise InputError(
                f"{self._field}.step is {step:g}. Use a positive step that suits the range, "
                "without log."
            )
        return step

    def _default(self, entry: _Entry, dimension: Dimension) -> Value:
        if entry.default is None:
            return dimension.nearest(self._base.default if self._base else None)
        field = f"{self._field}.default"
        default = self._number(entry.default, field, dimension.type == "int")
        if not math.isclose(nearest := float(dimension.nearest(default)), default):
            raise InputError(f"{field} is {default:g}, outside the range. Use {nearest:g}.")
        return default


def checked_choice(value: Any, field: str) -> Value:
    try:
        return packed(value)
    except (TypeError, ValueError):
        raise InputError(f"{field} has {shown(value)}. Use a value that JSON can hold.") from None


def spelt_choice(dimension: Dimension, written: Any) -> Value | None:
    """Returns the choice that `written` spells, in any case, or None if there is none."""
    choices = dimension.choices or ()
    if (choice := choice_for(choices, written)) is not None:
        return choice
    if written in choices:
        return choices[choices.index(written)]
    word = str(written).strip().lower()
    spellings = {str(choice).lower(): choice for choice in choices}
    return spellings.get(word, spellings.get(str(_SWITCH_WORDS.get(word, word)).lower()))


def _on_grid(value: float, low: float, step: float) -> bool:
    steps = (value - low) / step
    return abs(steps - round(steps)) < 1e-9


def _describe(allowed: Interval) -> str:
    low = "above 0" if allowed.low and allowed.low < 1e-9 else f"of at least {allowed.low:g}"
    return low if allowed.high is None else f"{low} and at most {allowed.high:g}"


def _condition(
    field: str, written: dict[str, Any], dimensions: dict[str, Dimension]
) -> dict[str, tuple[Value, ...] | Interval]:
    resolved: dict[str, tuple[Value, ...] | Interval] = {}
    for parent, held in written.items():
        if parent not in dimensions:
            advice = suggestion(parent[:100], dimensions)
            raise InputError(f"{field} names {shown(parent)}, which is no dimension. {advice}")
        if isinstance(held, dict):
            resolved[parent] = validated(Interval, held, f"{field}.{parent}")
            continue
        values = held if isinstance(held, list) else [held]
        resolved[parent] = tuple(_held(f"{field}.{parent}", v, dimensions[parent]) for v in values)
    return resolved


def _held(field: str, value: Any, parent: Dimension) -> Value:
    if (choice := choice_for(parent.choices or (), value)) is not None:
        return choice
    if parent.choices and not parent.fixed and value not in parent.choices:
        spellings = {as_text(choice).lower(): choice for choice in parent.choices}
        if (word := str(value).lower()) not in spellings:
            raise InputError(f"{field} has {shown(value)}. {suggestion(word[:100], spellings)}")
        return spellings[word]
    if not isinstance(value, bool | int | float | str):
        raise InputError(f"{field} has {shown(value)}. List the values that switch it on.")
    return value


def _check(space: Space) -> None:
    if not space.dimensions:
        raise InputError(
            "space is empty and agent is 'none', so there is nothing to search. Add a dimension, "
            "such as `space: {x: {low: 0.0, high: 1.0}}`."
        )
    try:
        space.configure()
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise InputError(f"The active_when keys form a circle: {circle}. Remove one.") from None
