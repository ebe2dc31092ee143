"""Gathers the commands, and turns errors into messages and exit statuses."""

import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from hpo.cli import looking, operating, output, results, running, sweeps
from hpo.cli.options import Settings, with_settings
from trials.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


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


_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Train": (running.demo, running.run, running.train, operating.doctor),
    "Look": (looking.studies, looking.show, looking.trials, looking.logs, looking.space),
    "Take away": (results.report, results.export, results.predict),
    "Serve": (
        operating.serve,
        operating.submit,
        operating.pause,
        operating.resume,
        operating.cancel,
        operating.delete,
    ),
}
_GROUPS: dict[tuple[str, str, str], dict[str, Callable[..., None]]] = {
    ("sweep", "Batches of studies.", "Train"): {
        "run": sweeps.run_sweep,
        "show": sweeps.show_sweep,
        "list": sweeps.list_sweeps,
        **{verb: sweeps.control_sweep(verb) for verb in ("pause", "resume", "cancel")},
        "delete": sweeps.delete_sweep,
    },
    ("schedule", "Sweeps on a timetable.", "Serve"): {
        "add": sweeps.add_schedule,
        "list": sweeps.list_schedules,
        "pause": sweeps.pause_schedule,
        "resume": sweeps.resume_schedule,
        "remove": sweeps.remove_schedule,
        "trigger": sweeps.trigger_schedule,
    },
    ("data", "Files of bars.", "Look"): {"check": looking.check_data},
    ("db", "The database.", "Serve"): {"upgrade": operating.upgrade_database},
}

for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(with_settings(_command))
for (_name, _help, _panel), _members in _GROUPS.items():
    _group = typer.Typer(no_args_is_help=True, help=_help)
    app.add_typer(_group, name=_name, rich_help_panel=_panel)
    for _member, _function in _members.items():
        _group.command(_member)(with_settings(_function))


def main() -> None:
    # Our arrays are small, and a pool of spinning threads would take cores from the trials.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s")
    try:
        app(prog_name="hpo")
    except InputError as error:
        print(output.harmless(f"Error: {error}"), file=sys.stderr)
        sys.exit(output.BAD_INPUT)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(output.FAILED)
    except KeyboardInterrupt:
        sys.exit(output.INTERRUPTED)
