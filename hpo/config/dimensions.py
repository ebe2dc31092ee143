"""Describes an agent's search space for `hpo space`, the API and the docs."""

from typing import Any

from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, model_serializer

from hpo.config.resolve import with_reasons
from hpo.schemas.documents import Shown
from hpo.schemas.errors import NotFoundError
from trials.common.choices import as_text
from trials.common.contract import Value
from trials.common.errors import InputError, shown, suggestion
from trials.common.space import Dimension, Interval, Space
from trials.rl.agents.registry import AGENTS
from trials.rl.problem import problem_types

_RANGE_KEYS = ("low", "high", "log", "step")
_MOST_LISTED = 100


class DimensionDocument(BaseModel):
    """Describes one dimension. It has `low`, `high`, `log` and `step`, or else `choices`."""

    name: str
    type: str
    low: int | float | None = None
    high: int | float | None = None
    log: bool | None = None
    step: int | float | None = None
    choices: list[Shown] | None = None
    default: Shown
    active_when: dict[str, list[Shown]] | None
    tasks: list[str] | None
    description: str
    idle: str | None = Field(None, description="Why it cannot bind, and so is not searched.")

    @model_serializer(mode="wrap")
    def _range_or_choices(self, serialise: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]  # noqa: ANN202
        # A return annotation would replace the model's schema in the OpenAPI document.
        fields: dict[str, Any] = serialise(self)
        unused = _RANGE_KEYS if self.choices else ("choices",)
        return {key: value for key, value in fields.items() if key not in unused}

    def cells(self) -> tuple[str, str, str, str, str]:
        if self.choices:
            span = ", ".join(map(_text, self.choices))
        else:
            span = f"{self.low:g} to {self.high:g}" + ", log" * bool(self.log)
            span += f", step {self.step:g}" if self.step else ""
        conditions = [
            f"{name} = {', '.join(map(_text, values))}"
            for name, values in (self.active_when or {}).items()
        ]
        conditions += [f"{' or '.join(self.tasks)} task"] if self.tasks else []
        return self.name, span, _text(self.default), "; ".join(conditions), self.description


def _text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else as_text(value)


def describe_space(agent: str, task: str = "market") -> list[DimensionDocument]:
    if agent.lower() not in AGENTS:
        raise NotFoundError(
            f"There is no agent named {shown(agent)}. {suggestion(agent[:99], AGENTS)}"
        )
    if task.lower() not in (kinds := problem_types()):
        raise InputError(f"task is {shown(task)}. {suggestion(task[:99], kinds)}")
    problem, agent_type = kinds[task.lower()], AGENTS[agent.lower()]
    ceilings = agent_type.ceilings(problem.usual_preset(agent_type).training)
    return describe_dimensions(with_reasons(problem.space(agent_type), ceilings))


def describe_dimensions(space: Space) -> list[DimensionDocument]:
    def listed(parent: Dimension, held: tuple[Value, ...] | Interval) -> list[Value]:
        if isinstance(held, tuple):
            return list(held)
        if parent.choices:
            return [value for value in parent.choices if value in held]
        low, high = parent.bounds
        if parent.type == "float" or high - low > _MOST_LISTED:
            ends = (held.low, low), (held.high, high)
            return [" to ".join(f"{own if end is None else end:g}" for end, own in ends)]
        return [value for value in range(int(low), int(high) + 1) if value in held]

    documents = []
    for each in space.dimensions:
        conditions = (each.active_when or {}).items()
        when = {name: listed(space.by_name[name], held) for name, held in conditions}
        documents.append(DimensionDocument(**{**each.model_dump(), "active_when": when or None}))
    return documents
