"""Defines the commands that only read.

They are `studies`, `show`, `compare`, `trials`, `logs`, `space` and `data check`.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from hpo.cli.options import Columns, DateFormat, Decimal, Encoding, Name, Settings, Symbol, Timezone
from hpo.reporting import terminal
from trials.common.errors import InputError

if TYPE_CHECKING:
    from hpo.client import Client
    from hpo.schemas.page import Page

_Item = TypeVar("_Item")
_PAGE = 500


def every(fetch: Callable[[int, str | None], "Page[_Item]"]) -> list[_Item]:
    return list(fetch(_PAGE, None).followed_by(partial(fetch, _PAGE)))


def studies(settings: Settings) -> None:
    """List the studies, newest first."""
    from hpo.cli import views

    found = every(settings.studies.studies)
    settings.show(found, views.print_studies)


def show(settings: Settings, name: Name) -> None:
    """Show a study: its trials by state, what failed, and its result."""
    from hpo.cli import views

    settings.show(settings.studies.study(name), views.print_study)


def compare(
    settings: Settings, names: Annotated[list[str], typer.Argument(help="Two or more studies.")]
) -> None:
    """Set studies' results side by side, with the settings that differ."""
    from hpo.cli import views

    settings.show(settings.studies.compare(*names), views.print_comparison)


def trials(
    settings: Settings,
    name: Name,
    csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV, with parameters and metrics.")
    ] = False,
    replay: Annotated[
        int | None,
        typer.Option(
            "--config",
            metavar="NUMBER",
            help="Print a study file for which `hpo train` repeats this trial.",
        ),
    ] = None,
) -> None:
    """List a study's trials, with the reason why each was stopped."""
    from hpo.cli import views
    from hpo.config.yaml_files import as_yaml
    from hpo.reporting.sentences import winner_of
    from hpo.reporting.tables import trials_csv

    if csv and (settings.json or replay is not None):
        raise InputError("--csv cannot go with --json or --config. Choose one.")
    if replay is None:
        found = every(partial(settings.studies.trials, name))
        table = partial(views.print_trials, study=(study := settings.studies.study(name)))
        print(trials_csv(found, winner_of(study)), end="") if csv else settings.show(found, table)
        return
    spec = settings.studies.replay(name, replay)
    if settings.client and "data" in spec["task"]:
        spec["task"]["data"] = str(_download_bars(settings, settings.client, name))
    settings.show(spec, lambda spec: print(as_yaml(spec), end=""))


def _download_bars(settings: Settings, client: "Client", name: str) -> Path:
    """Downloads the server's copy of a study's bars, which `hpo train` needs on this machine."""
    folder = settings.context.home.path / "replays"
    settings.context.make_folder(folder)
    path = folder / f"{name}.safetensors"
    client.write_bars(name, path)
    return path


def logs(
    settings: Settings, name: Name, number: Annotated[int, typer.Argument(help="The trial's.")]
) -> None:
    """Print a trial's log."""
    log = settings.studies.log(name, number)
    plain = terminal.harmless(log) if sys.stdout.isatty() else log
    settings.show({"study": name, "number": number, "log": log}, lambda _: print(plain, end=""))


def space(
    settings: Settings,
    agent: Annotated[str, typer.Argument(help="The agent, such as rainbow or ppo.")] = "rainbow",
    task: Annotated[str, typer.Option(help="The kind of task, such as market or gym.")] = "market",
    file: Annotated[
        Path | None, typer.Option("--file", help="A study file, to list what that study searches.")
    ] = None,
) -> None:
    """List the dimensions that a study searches, and say why any can have no effect."""
    from hpo.config.dimensions import describe_dimensions, describe_space
    from hpo.config.space import LEFT_OUT
    from trials.rl.agents.registry import AGENTS
    from trials.rl.problem import problem_types

    if file:
        from hpo.config.yaml_files import read_file
        from hpo.service.planning import draft_study

        written = read_file(file, settings.context.limits)
        plan = draft_study(written, settings.context, file.resolve().parent).plan
        dimensions, training = describe_dimensions(plan.space), plan.training
    else:
        dimensions = describe_space(agent, task)
        training = problem_types()[task.lower()].usual_preset(AGENTS[agent.lower()]).training
    if settings.json:
        terminal.print_json([each.model_dump(mode="json") for each in dimensions])
        return
    terminal.print_table(
        ("name", "range", "default", "active when", "description"),
        (each.cells() for each in dimensions),
    )
    terminal.say("\ntraining: " + ", ".join(f"{key} {value}" for key, value in training))
    for each in dimensions:
        if each.idle and each.idle != LEFT_OUT:
            terminal.say(f"{each.name} is not searched here: {each.idle}.")
    if any(each.idle == LEFT_OUT for each in dimensions):
        searched = ", ".join(plan.spec.search.only or ())
        terminal.say(f"It searches only {searched}. The rest keep their defaults.")
    if not file:
        others = " or ".join(f"--task {kind}" for kind in problem_types() if kind != task.lower())
        terminal.note(
            f"Each task has ranges and defaults of its own: try {others}, or --file FILE."
        )


def check_data(
    settings: Settings,
    files: Annotated[
        list[Path], typer.Argument(help="A file of bars, a basket's files, or a built-in dataset.")
    ],
    columns: Columns = None,
    date_format: DateFormat = None,
    timezone: Timezone = None,
    symbol: Symbol = None,
    symbols: Annotated[
        str | None, typer.Option(help="For a basket in one file: all, or a list such as SPY,TLT.")
    ] = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    features: Annotated[
        list[str] | None,
        typer.Option(
            "--feature", "--features", help="A column for the agent to see; may be repeated."
        ),
    ] = None,
    adjusted: Annotated[bool, typer.Option("--adjusted", help="Rescale by Adj Close.")] = False,
    split: Annotated[
        str | None,
        typer.Option(
            help="Three shares, as in 0.6,0.2,0.2; or two first dates, as in 1998-01-01,2005-01-01."
        ),
    ] = None,
) -> None:
    """Say how a file of bars is read, and what in it could mislead a study."""
    from hpo.cli import views
    from hpo.config.uploads import hints_from
    from hpo.service.data_check import check
    from hpo.service.datasets import bounds_of
    from trials.common.fields import validated
    from trials.common.files import symbol_of
    from trials.market.data.segments import SplitSpec
    from trials.market.io.basket_reader import ALL, Source
    from trials.market.io.builtin import BASKETS, BUILTIN
    from trials.market.io.hints import parsed_symbols

    hints = hints_from(
        columns,
        date_format=date_format,
        timezone=timezone,
        symbol=symbol,
        decimal=decimal,
        encoding=encoding,
    )
    parts = split.split(",") if split else None
    dates = (
        dict(zip(("validation", "test"), parts, strict=True))
        if parts and len(parts) == 2 and "." not in parts[0]
        else None
    )
    task = validated(SplitSpec, {"split": dates or parts}, "task")
    built_in = {
        file: BUILTIN[str(file)] for file in files if str(file) in BUILTIN and not file.exists()
    }
    basket = not symbol and any(str(file) in BASKETS for file in built_in)
    found = check(
        [Source(built_in[f]() if f in built_in else f, symbol_of(f.name), str(f)) for f in files],
        parsed_symbols(symbols) or (ALL if basket else None),
        split=task.split if split else None,
        screening=True,
        features=[name.strip() for flag in features or () for name in flag.split(",")],
        adjusted=adjusted,
        hints=hints,
        bounds=bounds_of(settings.context),
    )
    settings.show(found, views.print_data)
