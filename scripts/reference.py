"""Writes the manual's reference pages from the code. Run it with `make docs`."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from hpo.cli.app import app
from hpo.cli.options import Settings
from hpo.config.dimensions import describe_space
from hpo.config.study_file import StudySpec
from hpo.config.sweep_file import ScheduleSpec, SweepSpec
from trials.common.task import KINDS
from trials.rl.agents.registry import AGENTS
from trials.rl.problem import problem_types

DOCS = Path(__file__).parents[1] / "docs"
_NOTE = "<!-- scripts/reference.py writes this page. Edit the code, and run `make docs`. -->"
_DAY = 86_400
_UNWRITTEN = ("kind", "suggests", "schedule")
_GUIDES = {"market": "market", "gym": "gym", "command": "trainers", "external": "machines"}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in lines
    )


def _commands(group: Any, path: str = "hpo") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def _option(option: Any) -> list[str]:
    value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
    given = option.default not in (None, False, "")
    default = f" By default {option.default}." if given and not option.required else ""
    return [f"`{', '.join(option.opts)}{value}`", f"{option.help or ''}{default}".strip()]


def commands() -> Iterator[str]:
    root, shared = typer.main.get_command(app), Settings.__dataclass_fields__
    yield "# Commands"
    yield "To see what a command takes, look it up here or ask it."
    yield "```sh\nhpo run --help\n```"
    yield (
        "Progress goes to standard error. The exit status is 0 for done, 1 if the work failed, 2 "
        "for bad input and 130 when interrupted. Every command takes these options, and reads a "
        "service's token from `HPO_TOKEN`."
    )
    yield _table(("Option", "Meaning"), (_option(p) for p in root.params if p.name in shared))
    for name, command in _commands(root):
        own = [each for each in command.params if each.name not in shared]
        options = [each for each in own if each.param_type_name == "option"]
        arguments = [each for each in own if each not in options]
        usage = [a.name.upper() if a.required else f"[{a.name.upper()}]" for a in arguments]
        yield f"## {name}"
        yield f"`{' '.join([name, *usage])}`: {command.help}"
        rows = [[f"`{a.name.upper()}`", a.help] for a in arguments if getattr(a, "help", None)]
        if rows := rows + list(map(_option, options)):
            yield _table(("Argument or option", "Meaning"), rows)


def _default(field: FieldInfo, usual: Any) -> str:
    if field.is_required():
        return "required"
    if isinstance(usual, int) and usual and not usual % _DAY:
        return f"`{usual // _DAY}d`"
    return "" if usual in (None, [], {}, ()) else f"`{json.dumps(usual).strip(chr(34))}`"


def _keys(model: type[BaseModel], prefix: str = "", **usual: Any) -> Iterator[list[str]]:
    schema = model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _keys(type(field.default), f"{prefix}{name}.")
        elif name not in _UNWRITTEN:
            assert field.description, f"{prefix}{name} has no description"
            words = ", ".join(f"`{each}`" for each in schema[name].get("enum", ()))
            meaning = field.description + f" One of {words}." * bool(words)
            yield [f"`{prefix}{name}`", _default(field, usual.get(name, field.default)), meaning]


def study_file() -> Iterator[str]:
    header = "Key", "Default", "Meaning"
    yield "# The keys of study and sweep files"
    yield "A study file is YAML or JSON. It needs a name and a task, and the rest has defaults."
    yield "```yaml\nname: smallest\ntask: {kind: gym, env: CartPole-v1}\n```"
    yield (
        "A dot stands for nesting, so `budget.time` is written `budget: {time: 8h}`. A time is in "
        "seconds, or has a unit. The defaults under `training` are Rainbow's for trading. "
        "Gymnasium's differ, and are in [Dimensions](dimensions.md). "
        "[Studies](studies.md) is the guide."
    )
    yield "## A study"
    yield _table(header, _keys(StudySpec))
    for name, guide in _GUIDES.items():
        yield f"## A task of the kind `{name}`"
        budget = "".join(
            f" Here `budget.{k}` is {v} by default." for k, v in KINDS[name].budget.items()
        )
        yield f"{KINDS[name].title}: see [the guide]({guide}.md).{budget}"
        yield _table(header, _keys(KINDS[name].spec, "task."))
    yield "## A sweep"
    yield "[Sweeps and schedules](sweeps.md) is the guide."
    yield _table(header, [*_keys(SweepSpec), *_keys(ScheduleSpec, "schedule.")])


def dimensions() -> Iterator[str]:
    yield "# Dimensions"
    yield "These are the ranges that a study searches, unless [you change them](space.md)."
    yield "```sh\nhpo space rainbow --task gym\n```"
    yield (
        "A dimension is sampled only while its condition holds. Baskets, continuous actions and "
        "images change some ranges, and `hpo space --file FILE` prints those of one study."
    )
    for kind, problem in sorted(problem_types().items()):
        for name, agent in AGENTS.items():
            cells = (each.cells() for each in describe_space(name, kind))
            training = problem.usual_preset(agent).training
            yield f"## `{name}` on a `{kind}` task"
            yield f"Its defaults under `training` are {', '.join(f'{k} {v}' for k, v in training)}."
            header = "Name", "Range", "Default", "Condition", "Effect"
            yield _table(header, ([f"`{first}`", *rest] for first, *rest in cells))


PAGES: dict[str, Callable[[], Iterator[str]]] = {
    "commands.md": commands,
    "study-file.md": study_file,
    "dimensions.md": dimensions,
}


def page(name: str) -> str:
    return "\n\n".join([*PAGES[name](), _NOTE]) + "\n"


if __name__ == "__main__":
    for each in PAGES:
        (DOCS / each).write_text(page(each))
