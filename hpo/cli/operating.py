"""Defines the commands that control studies and the service."""

from typing import TYPE_CHECKING, Annotated

import typer

from hpo.cli.options import AcceptChanges, Name, Settings, StudyFile
from hpo.reporting import terminal

if TYPE_CHECKING:
    from hpo.schemas.documents import StudyDocument


def _confirm(settings: Settings, study: "StudyDocument") -> None:
    if settings.json:
        terminal.print_json(study)
    else:
        waits = study.state == "queued" and not settings.server
        hint = " It runs when `hpo serve` or `hpo run` does." if waits else ""
        terminal.say(f"{study.name} is {study.state}.{hint}")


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
    terminal.print_json({"deleted": name}) if settings.json else terminal.say(f"Deleted {name}.")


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
    from hpo.server.serving import serve

    serve(settings.context, host=host, port=port, workers=workers)


def upgrade_database(settings: Settings) -> None:
    """Bring the database up to this release's schema."""
    from hpo.storage.migrate import upgrade
    from hpo.storage.schema import REVISION

    database = settings.context.connect()
    before = upgrade(database)
    if settings.json:
        terminal.print_json({"database": database.label, "from": before, "revision": REVISION})
    else:
        was = "already" if before == REVISION else "now"
        terminal.say(f"The database at {database.label} is {was} at revision {REVISION}.")


def doctor(settings: Settings) -> None:
    """Check this machine: versions, the database, and training on each GPU."""
    from hpo.cli import views
    from hpo.service.doctor import check_up

    checkup = check_up(settings.context)
    (terminal.print_json if settings.json else views.print_checkup)(checkup)
    if not checkup.ok:
        raise typer.Exit(terminal.FAILED)
