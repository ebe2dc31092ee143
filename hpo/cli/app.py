"""Gathers the commands, and turns errors into messages and exit statuses."""

import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from hpo.cli import inspecting, operating, results, running, sweeps
from hpo.cli.options import Settings, with_settings
from hpo.reporting import terminal
from hpo.schemas.errors import SqlError
from trials.common.collector import collect_seldom
from trials.common.errors import InputError

# Help is plain text: drawing it with Rich would double the time that it takes.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rainbow-hpo {version('rainbow-hpo')}")
        raise typer.Exit


@app.callback()
@with_settings
def _root(
    settings: Settings,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print it.")
    ] = False,
) -> None:
    """Tune deep reinforcement learning agents, and get a result that can be believed."""


_COMMANDS: tuple[Callable[..., None], ...] = (
    *(running.demo, running.run, running.retrain, running.train, operating.doctor),
    *(inspecting.studies, inspecting.show, inspecting.trials, inspecting.logs, inspecting.space),
    *(inspecting.compare, results.params, results.curves, results.report, results.tensorboard),
    *(results.export, results.play, results.predict),
    *(operating.serve, operating.submit, running.worker, operating.pause, operating.resume),
    *(operating.cancel, operating.delete, operating.audit),
)
_GROUPS: dict[tuple[str, str], dict[str, Callable[..., None]]] = {
    ("sweep", "Batches of studies."): {
        "run": sweeps.run_sweep,
        "show": sweeps.show_sweep,
        "list": sweeps.list_sweeps,
        **{verb: sweeps.control_sweep(verb) for verb in ("pause", "resume", "cancel")},
        "delete": sweeps.delete_sweep,
    },
    ("schedule", "Sweeps on a timetable."): {
        "add": sweeps.add_schedule,
        "list": sweeps.list_schedules,
        "pause": sweeps.pause_schedule,
        "resume": sweeps.resume_schedule,
        "remove": sweeps.remove_schedule,
        "trigger": sweeps.trigger_schedule,
    },
    ("token", "Named tokens for a service."): {
        "create": operating.create_token,
        "list": operating.list_tokens,
        "revoke": operating.revoke_token,
    },
    ("data", "Files of bars."): {"check": inspecting.check_data},
    ("db", "The database."): {"upgrade": operating.upgrade_database},
}


def _add(group: typer.Typer, name: str | None, command: Callable[..., None]) -> None:
    group.command(name, short_help=command.__doc__)(with_settings(command))


for _command in _COMMANDS:
    _add(app, None, _command)
for (_name, _help), _members in _GROUPS.items():
    app.add_typer(_group := typer.Typer(no_args_is_help=True, help=_help), name=_name)
    for _member, _function in _members.items():
        _add(_group, _member, _function)


def main() -> None:
    # Our arrays are small, and a pool of spinning threads would take cores from the trials.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    collect_seldom()
    logging.basicConfig(format="%(message)s")
    try:
        app(prog_name="hpo")
    except InputError as error:
        print(terminal.harmless(f"Error: {error}"), file=sys.stderr)
        sys.exit(terminal.BAD_INPUT)
    except (OSError, SqlError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(terminal.FAILED)
    except KeyboardInterrupt:
        sys.exit(terminal.INTERRUPTED)
