"""Defines the options that every command takes, before or after its name."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpo.config.environment import MOST_WORKERS, from_environment
from hpo.reporting import terminal

if TYPE_CHECKING:
    from hpo.client import Client
    from hpo.service.context import Context
    from hpo.service.studies import Studies
    from hpo.sweeps.schedules import Local


def _option(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, show_default=False)


Name = Annotated[str, typer.Argument(help="The study's name.", show_default=False)]
StudyFile = Annotated[Path, typer.Argument(help="A study file: YAML or JSON.", show_default=False)]
AcceptChanges = Annotated[
    bool,
    typer.Option(
        "--accept-changes", help="Go on although the script has changed, and record that."
    ),
]
Workers = Annotated[
    int | None,
    typer.Option(min=1, max=MOST_WORKERS, help="Trials at a time; by default one for each core."),
]


Columns = Annotated[
    list[str] | None,
    _option(
        "ROLE=NAME or ROLE=NUMBER, as in close=Last; may be repeated.", "--column", "--columns"
    ),
]
DateFormat = Annotated[str | None, _option("Such as %d/%m/%Y; or s, ms, us, ns or excel.")]
Timezone = Annotated[str | None, _option("Of times without an offset; by default UTC.")]
Symbol = Annotated[str | None, _option("The instrument, in a file that holds several.")]
Decimal = Annotated[str | None, _option("The decimal mark, '.' or ','.")]
Encoding = Annotated[str | None, _option("The code page of a text file, such as cp1250.")]


@dataclass
class Settings:
    home: Annotated[
        Path | None, _option("Folder for all files (HPO_HOME); by default ./.hpo.", "--home")
    ] = None
    db: Annotated[
        str | None, _option("A postgresql:// URL (HPO_DB); by default SQLite in the home.", "--db")
    ] = None
    server: Annotated[
        str | None, _option("Use this service instead of the database (HPO_SERVER).", "--server")
    ] = None
    config: Annotated[Path | None, _option("The operator's file (HPO_CONFIG).", "--config")] = None
    json: Annotated[bool, _option("Print one JSON document.", "--json")] = False

    def show(self, document: Any, plain: str | Callable[[Any], None]) -> None:
        """Prints a document as JSON, or else a sentence or what a function prints for it."""
        if self.json:
            terminal.print_json(document)
        else:
            terminal.say(plain) if isinstance(plain, str) else plain(document)

    @functools.cached_property
    def context(self) -> "Context":
        from hpo.service.context import Context

        return Context(self.home or Path(".hpo"), self.db, self.config)

    @functools.cached_property
    def client(self) -> "Client | None":
        if not self.server:
            return None
        from hpo.client import Client

        return Client(self.server, os.environ.get("HPO_TOKEN") or os.environ.get("HPO_READ_TOKEN"))

    @property
    def studies(self) -> "Studies | Client":
        if self.client:
            return self.client
        from hpo.service.studies import Studies

        return Studies(self.context)

    @property
    def sweeps(self) -> "Local | Client":
        """Returns the service for sweeps. It is kept apart from `studies`, as it loads pandas."""
        if self.client:
            return self.client
        from hpo.sweeps.schedules import Local

        return Local(self.context)


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's first parameter, `settings`, by one option for each of its fields."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    own = list(inspect.signature(command).parameters.values())[1:]
    # `hpo trials` has a --config of its own.
    taken = {"config"} if any(each.name == "replay" for each in own) else set()
    shared = [
        inspect.Parameter(each.name, keyword, default=each.default, annotation=each.type)
        for each in fields(Settings)
        if each.name not in taken
    ]

    @functools.wraps(command)
    def invoke(invocation: typer.Context, **arguments: Any) -> None:
        # Shared with the commands above this one, which have put their own options there.
        chosen = invocation.meta.setdefault("settings", from_environment())
        chosen |= {each.name: value for each in shared if (value := arguments.pop(each.name))}
        command(Settings(**chosen), **arguments)

    first = inspect.Parameter(
        "invocation", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context
    )
    parameters = [first, *own, *shared]
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {each.name: each.annotation for each in parameters}
    return invoke
