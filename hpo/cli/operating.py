"""Defines the commands that control studies, the service and its tokens."""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpo.cli.options import AcceptChanges, Name, Settings, StudyFile
from hpo.reporting import terminal
from trials.common.errors import InputError

if TYPE_CHECKING:
    from hpo.schemas.documents import StudyDocument
    from hpo.service.context import Context


def _confirm(settings: Settings, study: "StudyDocument") -> None:
    waits = study.state == "queued" and not settings.server
    hint = " It runs when `hpo serve` or `hpo run` does." if waits else ""
    settings.show(study, f"{study.name} is {study.state}.{hint}")


def submit(settings: Settings, file: StudyFile, accept_changes: AcceptChanges = False) -> None:
    """Queue a study for the service, and return at once."""
    from hpo.reporting.formatter import formatter_of
    from hpo.service.following import print_launch

    study = settings.studies.submit_file(file, accept_changes=accept_changes)
    print_launch(formatter_of(study), study.data, study.warnings)
    _confirm(settings, study)


def pause(settings: Settings, name: Name) -> None:
    """Free a study's workers. Its trials keep their checkpoints."""
    _confirm(settings, settings.studies.pause(name))


def resume(settings: Settings, name: Name, accept_changes: AcceptChanges = False) -> None:
    """Queue a paused or failed study again, or one whose policy is lost."""
    _confirm(settings, settings.studies.resume(name, accept_changes=accept_changes))


def cancel(settings: Settings, name: Name) -> None:
    """Stop a study, and keep its results."""
    _confirm(settings, settings.studies.cancel(name))


def delete(settings: Settings, name: Name) -> None:
    """Remove a study, with its trials and its files."""
    settings.studies.delete(name)
    settings.show({"deleted": name}, f"Deleted {name}.")


def serve(
    settings: Settings,
    host: Annotated[
        str, typer.Option(help="Beyond loopback, HPO_TOKEN must be set.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[
        int | None,
        typer.Option(min=0, max=4096, help="Trials at a time; by default one for each core."),
    ] = None,
) -> None:
    """Serve the REST API, the pages and the Optuna dashboard, and run queued studies."""
    from hpo.server.app import serve

    serve(settings.context, host=host, port=port, workers=workers)


def upgrade_database(settings: Settings) -> None:
    """Bring the database up to this release's schema."""
    from hpo.storage.migrate import upgrade
    from hpo.storage.schema import REVISION

    database = settings.context.connect()
    before = upgrade(database)
    said = f"The database at {database.label} is {'already' if before == REVISION else 'now'}"
    found = {"database": database.label, "from": before, "revision": REVISION}
    settings.show(found, f"{said} at revision {REVISION}.")


def doctor(settings: Settings) -> None:
    """Check this machine: versions, the database, and training on each GPU."""
    from hpo.cli import views
    from hpo.service.doctor import check_up

    checkup = check_up(settings.context)
    settings.show(checkup, views.print_checkup)
    if not checkup.ok:
        raise typer.Exit(terminal.FAILED)


TokenName = Annotated[str, typer.Argument(help="Whose token it is.", show_default=False)]


def _local(settings: Settings) -> "Context":
    if settings.server:
        raise InputError(
            "HPO_SERVER (--server) is set, but tokens are managed on the database itself. Run this "
            "without it, with the HPO_DB or HPO_HOME that the service uses."
        )
    return settings.context


def create_token(
    settings: Settings,
    name: TokenName,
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

    settings.show(tokens.listed(_local(settings)), _table_of("name role created revoked"))


def revoke_token(settings: Settings, name: TokenName) -> None:
    """End a named token and its logins, at once."""
    from hpo.service import tokens

    revoked = tokens.revoke(_local(settings), name)
    settings.show(revoked, f"Revoked {name}.")


def audit(
    settings: Settings,
    name: Annotated[str | None, typer.Argument(help="Only what has this name.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The most changes.")] = 50,
) -> None:
    """Show who changed what, newest first."""
    changes = settings.studies.audit(limit, name=name).items
    settings.show(changes, _table_of("time who action kind name"))


def _table_of(fields: str) -> Callable[[list[Any]], None]:
    return lambda found: terminal.print_table(
        fields.split(), map(attrgetter(*fields.split()), found)
    )
