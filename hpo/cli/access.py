"""Defines the commands about named tokens, and about who changed what."""

from typing import TYPE_CHECKING, Annotated

import typer

from hpo.cli.options import Settings
from hpo.reporting import terminal
from trials.common.errors import InputError

if TYPE_CHECKING:
    from hpo.service.context import Context

Name = Annotated[str, typer.Argument(help="Whose token it is.", show_default=False)]


def _local(settings: Settings) -> "Context":
    if settings.server:
        raise InputError(
            "HPO_SERVER (--server) is set, but tokens are managed on the database itself. Run this "
            "without it, with the HPO_DB or HPO_HOME that the service uses."
        )
    return settings.context


def create_token(
    settings: Settings,
    name: Name,
    role: Annotated[str, typer.Option(help="read, write or admin.")] = "write",
) -> None:
    """Make a named token, and print it this once."""
    from hpo.service import tokens

    made = tokens.create(_local(settings), name, role)
    if settings.json:
        terminal.print_json(made)
    else:
        print(made.token)
        terminal.note(
            f"That is {name}'s token, with the role {role}. It cannot be shown again. Its holder "
            "sets it as HPO_TOKEN, or logs in with it."
        )


def list_tokens(settings: Settings) -> None:
    """List the named tokens."""
    from hpo.service import tokens

    found = tokens.listed(_local(settings))
    if settings.json:
        terminal.print_json(found)
    else:
        rows = ((each.name, each.role, each.created, each.revoked) for each in found)
        terminal.print_table(("name", "role", "created", "revoked"), rows)


def revoke_token(settings: Settings, name: Name) -> None:
    """End a named token and its logins, at once."""
    from hpo.service import tokens

    revoked = tokens.revoke(_local(settings), name)
    terminal.print_json(revoked) if settings.json else terminal.say(f"Revoked {name}.")


def audit(
    settings: Settings,
    name: Annotated[str | None, typer.Argument(help="Only what has this name.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The most changes.")] = 50,
) -> None:
    """Show who changed what, newest first."""
    found = settings.studies.audit(limit, name=name).items
    if settings.json:
        terminal.print_json(found)
    else:
        rows = ((each.time, each.who, each.action, each.kind, each.name) for each in found)
        terminal.print_table(("time", "who", "action", "kind", "name"), rows)
